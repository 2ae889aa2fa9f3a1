#include <array>
#include <cstdio>

#include "core/error.h"
#include "core/os/windows.h"
#include "os/process.h"

namespace tw::os {
namespace {

HANDLE as_handle(std::intptr_t number) {
  return reinterpret_cast<HANDLE>(number);  // NOLINT(*-no-int-to-ptr)
}

// The C runtime halves the backslashes that come before a quotation mark.
std::wstring command_line(const Command& command) {
  std::string line;
  for (const std::string& word : command.words) {
    line += line.empty() ? "\"" : " \"";
    size_t backslashes = 0;
    for (const char c : word) {
      if (c == '"') line.append(backslashes + 1, '\\');
      backslashes = c == '\\' ? backslashes + 1 : 0;
      line += c;
    }
    line.append(backslashes, '\\').push_back('"');
  }
  return wide(line);
}

std::wstring environment_for(const Command& command) {
  std::map<std::string, std::string> all = command.variables;
  for (const std::string& name : variable_names()) all.emplace(name, variable(name));
  std::wstring block;
  for (const auto& [name, value] : all) {
    if (!name.empty() && !value.empty()) block += wide(concat(name, "=", value)) + L'\0';
  }
  return block + L'\0';
}

Handle stream_on(const Path& file, bool writes) {
  SECURITY_ATTRIBUTES inherited{sizeof inherited, nullptr, TRUE};
  return Handle(CreateFileW(file.c_str(), writes ? GENERIC_WRITE : GENERIC_READ,
                            FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, &inherited,
                            writes ? CREATE_ALWAYS : OPEN_EXISTING, 0, nullptr));
}

// Closing the job ends its processes, even if this one is killed.
HANDLE job_holding(HANDLE process) {
  HANDLE job = CreateJobObjectW(nullptr, nullptr);
  JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits{};
  limits.BasicLimitInformation.LimitFlags =
      JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION;
  SetInformationJobObject(job, JobObjectExtendedLimitInformation, &limits, sizeof limits);
  AssignProcessToJobObject(job, process);
  return job;
}

}  // namespace

Process::Process(const Command& command, const Path& input, const Path& output,
                 const Path& errors) {
  const Handle in = stream_on(input, false), out = stream_on(output, true),
               err = stream_on(errors, true);
  std::array streams = {in.get(), out.get(), err.get()};

  // Without a list, it would also inherit the sockets, and the streams of other threads' children.
  SIZE_T bytes = 0;
  InitializeProcThreadAttributeList(nullptr, 1, 0, &bytes);
  std::vector<std::byte> list(bytes);
  STARTUPINFOEXW start{};
  start.lpAttributeList = reinterpret_cast<LPPROC_THREAD_ATTRIBUTE_LIST>(list.data());
  InitializeProcThreadAttributeList(start.lpAttributeList, 1, 0, &bytes);
  UpdateProcThreadAttribute(start.lpAttributeList, 0, PROC_THREAD_ATTRIBUTE_HANDLE_LIST,
                            static_cast<void*>(streams.data()), sizeof streams, nullptr, nullptr);
  start.StartupInfo.cb = sizeof start;
  start.StartupInfo.dwFlags = STARTF_USESTDHANDLES;
  start.StartupInfo.hStdInput = in.get();
  start.StartupInfo.hStdOutput = out.get();
  start.StartupInfo.hStdError = err.get();

  SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX);  // The child then shows no dialog.
  std::wstring line = command_line(command), environment = environment_for(command);
  PROCESS_INFORMATION made{};
  const BOOL started =
      CreateProcessW(wide(command.words[0]).c_str(), line.data(), nullptr, nullptr, TRUE,
                     CREATE_SUSPENDED | CREATE_NEW_PROCESS_GROUP | CREATE_UNICODE_ENVIRONMENT |
                         EXTENDED_STARTUPINFO_PRESENT,
                     environment.data(), nullptr, &start.StartupInfo, &made);
  const auto cause = static_cast<int>(GetLastError());
  DeleteProcThreadAttributeList(start.lpAttributeList);
  if (started == 0) {
    throw unsupported("cannot start a process: ", std::system_category().message(cause));
  }
  process_ = reinterpret_cast<std::intptr_t>(made.hProcess);
  group_ = reinterpret_cast<std::intptr_t>(job_holding(made.hProcess));
  ResumeThread(Handle(made.hThread).get());
}

// One that is stuck in a GPU's driver may never end, so the wait is short.
Process::~Process() {
  constexpr DWORD kMostMilliseconds = 500;
  const Handle process(as_handle(process_));
  CloseHandle(as_handle(group_));
  TerminateProcess(process.get(), 1);
  WaitForSingleObject(process.get(), kMostMilliseconds);
}

std::optional<Exit> Process::ended() const {
  if (WaitForSingleObject(as_handle(process_), 0) == WAIT_TIMEOUT) return std::nullopt;
  DWORD code = 0;
  GetExitCodeProcess(as_handle(process_), &code);
  constexpr DWORD kFirstException = 0x80000000;
  if (code < kFirstException) return Exit{static_cast<int>(code)};
  char digits[16];
  std::snprintf(digits, sizeof digits, "%lX", code);
  return Exit{1, concat("exception 0x", digits)};
}

Path find_program(const std::string& name) {
  const Path file = lower(name).ends_with(".exe") ? name : name + ".exe";
  const auto is_program = [](const Path& path) {
    const DWORD kind = GetFileAttributesW(path.c_str());
    return kind != INVALID_FILE_ATTRIBUTES && (kind & FILE_ATTRIBUTE_DIRECTORY) == 0;
  };
  if (file.has_parent_path()) return is_program(file) ? file : Path();
  const std::string searched = variable("PATH");
  for (const std::string_view folder : split(searched, ';')) {
    const Path path = Path(std::string(folder)) / file;
    if (path.is_absolute() && is_program(path)) return path;
  }
  return {};
}

}  // namespace tw::os
