#include "core/os/windows.h"

#include <fcntl.h>
#include <io.h>
#include <shellapi.h>

#include <cstdlib>

#include "../os.h"
#include "core/text.h"

namespace tw::os {

std::vector<std::string> start_command(int /*argc*/, char** /*argv*/) {
  // In text mode, input would end at the first byte 0x1a, which UTF-16 may hold.
  for (std::FILE* stream : {stdin, stdout, stderr}) {
    if (_isatty(_fileno(stream)) == 0) _setmode(_fileno(stream), _O_BINARY);
  }
  static const UINT previous_code_page = GetConsoleOutputCP();
  SetConsoleOutputCP(CP_UTF8);
  std::atexit([] { SetConsoleOutputCP(previous_code_page); });

  // argv has lost whatever the local code page lacks.
  int count = 0;
  wchar_t** given = CommandLineToArgvW(GetCommandLineW(), &count);
  std::vector<std::string> arguments;
  for (int i = 1; i < count; ++i) arguments.push_back(narrow(given[i]));
  LocalFree(static_cast<void*>(given));
  return arguments;
}

size_t terminal_columns() {
  HANDLE console = GetStdHandle(STD_ERROR_HANDLE);
  DWORD mode = 0;
  CONSOLE_SCREEN_BUFFER_INFO screen{};
  const bool follows_codes =
      GetConsoleMode(console, &mode) != 0 &&
      SetConsoleMode(console, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING) != 0 &&
      GetConsoleScreenBufferInfo(console, &screen) != 0;
  return follows_codes ? screen.srWindow.Right - screen.srWindow.Left + 1 : 0;
}

// GetVersionEx tells a program without a manifest that this is Windows 8.
std::string system_name() {
  OSVERSIONINFOW version{};
  version.dwOSVersionInfoSize = sizeof version;
  if (void* get = find_symbol(GetModuleHandleW(L"ntdll.dll"), "RtlGetVersion")) {
    reinterpret_cast<LONG(WINAPI*)(OSVERSIONINFOW*)>(get)(&version);
  }
  return concat("Windows ", version.dwMajorVersion, ".", version.dwMinorVersion, ", build ",
                version.dwBuildNumber);
}

std::vector<std::string> user_names() { return {variable("USERNAME")}; }

bool can_write_in(const Path& folder) {
  return static_cast<bool>(Handle(CreateFileW(
      folder.c_str(), FILE_ADD_FILE, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
      nullptr, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, nullptr)));
}

// A folder cannot be locked, so the lock is a file that nobody else may open.
FolderLock::FolderLock(const Path& folder) {
  for (int tries = 0; tries < kMostTries; ++tries) {
    handle_ = reinterpret_cast<std::intptr_t>(CreateFileW((folder / ".tilewave-lock").c_str(),
                                                          GENERIC_WRITE, 0, nullptr, OPEN_ALWAYS,
                                                          FILE_FLAG_DELETE_ON_CLOSE, nullptr));
    // Access is denied while the last holder's file is being deleted.
    const DWORD cause = GetLastError();
    if (handle_ != -1 || (cause != ERROR_SHARING_VIOLATION && cause != ERROR_ACCESS_DENIED)) break;
    Sleep(kMillisecondsBetweenTries);
  }
}

FolderLock::~FolderLock() {
  if (handle_ != -1) CloseHandle(reinterpret_cast<HANDLE>(handle_));  // NOLINT(*-no-int-to-ptr)
}

}  // namespace tw::os
