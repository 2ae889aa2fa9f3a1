#include "gpu.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#endif

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <list>
#include <mutex>
#include <new>
#include <set>
#include <sstream>
#include <string_view>

#include "control.h"
#include "counters.h"
#include "faults.h"
#include "memory.h"
#include "workgroup.h"

namespace emulator {
namespace {

constexpr std::align_val_t kAlignment{256};

struct Kernel {
  std::string name;
  int device;
  void (*twin)(const void*);
};

struct Module {
  std::string image;
  int device;
  std::list<Kernel> kernels;
};

struct State {
  std::mutex mutex;
  std::list<Module> modules;
  std::string calls, taken_calls, last_fault;
  std::string failing;
  int failing_status = 0, failing_skipped = 0, failing_count = 0;
  Workgroups running = Workgroups::kAll;
  std::set<void*> streams;
  void* captured = nullptr;
};

// Never destroyed, since the product may call as the process exits.
State& state() {
  static State& state = *new State;
  return state;
}

// The compute units are those of the Radeon 8060S, R9700, MI300X and H100; RDNA counts them in
// pairs.
Device device_for(const std::string& architecture) {
  constexpr size_t kKiB = 1024;
  if (architecture.starts_with("sm_")) return {architecture, "nvidia", 32, 132, 48 * kKiB};
  if (architecture.starts_with("gfx90a")) return {architecture, "cdna2", 64, 304, 64 * kKiB};
  if (architecture.starts_with("gfx9")) {
    return {architecture, architecture.starts_with("gfx95") ? "cdna4" : "cdna", 64, 304, 64 * kKiB};
  }
  if (architecture.starts_with("gfx12")) return {architecture, "rdna4", 32, 32, 64 * kKiB};
  return {architecture, architecture.starts_with("gfx11") ? "rdna3" : "rdna2", 32, 20, 64 * kKiB};
}

void* twin_symbol(const Device& device, const char* name) {
#ifdef _WIN32
  HMODULE twins = LoadLibraryA((TW_TWIN_FOLDER "/libtwins_" + device.family + ".dll").c_str());
  if (!twins) std::fprintf(stderr, "emulated GPU: no twins for %s\n", device.family.c_str());
  return twins ? reinterpret_cast<void*>(GetProcAddress(twins, name)) : nullptr;
#else
  const std::string path = TW_TWIN_FOLDER "/libtwins_" + device.family + ".so";
  void* twins = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!twins) std::fprintf(stderr, "emulated GPU: %s\n", dlerror());
  return twins ? dlsym(twins, name) : nullptr;
#endif
}

// PTX is text. An ELF file ends with its table of sections.
std::string_view whole_image(const void* image) {
  const auto* bytes = static_cast<const char*>(image);
  if (std::strncmp(bytes, "\177ELF", 4) != 0) return bytes;
  std::uint64_t table = 0;
  std::uint16_t entry_bytes = 0, entries = 0;
  std::memcpy(&table, bytes + 40, sizeof table);
  std::memcpy(&entry_bytes, bytes + 58, sizeof entry_bytes);
  std::memcpy(&entries, bytes + 60, sizeof entries);
  return {bytes, table + size_t{entries} * entry_bytes};
}

bool runs_on(std::string_view image, const std::string& architecture) {
  const bool nvidia = architecture.starts_with("sm_");
  const std::string_view mark = nvidia ? ".target " : "amdgcn-amd-amdhsa--";
  if (image.find(mark) == std::string_view::npos) return false;
  image.remove_prefix(image.find(mark) + mark.size());
  const std::string target(
      image.substr(0, image.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-")));
  if (nvidia) return std::stoi(architecture.substr(3)) >= std::stoi(target.substr(3));
  return target == architecture || (target.ends_with("-generic") &&
                                    architecture.starts_with(target.substr(0, target.find('-'))));
}

bool runs(Workgroups which, std::uint64_t index, std::uint64_t count) {
  if (which != Workgroups::kSample) return which == Workgroups::kAll;
  for (std::uint64_t quarter = 0; quarter <= 4; ++quarter) {
    if (index + 2 >= count * quarter / 4 && index <= count * quarter / 4 + 1) return true;
  }
  return false;
}

// Returns the fault, if there is one.
std::string run_grid(const Device& device, const Kernel& kernel, std::uint64_t workgroups,
                     unsigned threads, const void* arguments, Workgroups which) {
  if (threads == 0 || threads > kMostThreads || threads % device.wave_lanes != 0 ||
      workgroups == 0 || workgroups > INT32_MAX ||
      (device.family != "nvidia" && workgroups * threads > UINT32_MAX)) {
    return "a launch beyond the device's limits";
  }
  set_constants(twin_symbol(device, "tw_zero_words"), twin_symbol(device, "tw_one_words"));
  const char* counts_file = std::getenv("EMULATED_GPU_COUNTS");
  counting = counts_file != nullptr;
  for (unsigned index = 0; index < workgroups; ++index) {
    if (!runs(which, index, workgroups)) continue;
    std::string fault = run_workgroup(
        {kernel.twin, arguments, index, threads, device.wave_lanes, device.shared_bytes});
    if (!fault.empty()) return fault;
  }
  if (counts_file) {
    std::ofstream(counts_file, std::ios::app)
        << R"({"kernel":")" << kernel.name << R"(","workgroups":)" << workgroups
        << R"(,"compute_units":)" << device.compute_units << take_counts() << "}\n";
  }
  return {};
}

}  // namespace

const char* describe(int status) {
  if (status == kOutOfMemory) return "out of memory";
  if (status == kNoDevice) return "no device is detected";
  if (status == kNoBinary) return "no kernel image is available for the device";
  return status == kLaunchFailed ? "unspecified launch failure" : "invalid argument";
}

const std::vector<Device>& devices() {
  static const auto& all = *[] {
    auto* found = new std::vector<Device>;
    const char* list = std::getenv("EMULATED_GPU");
    std::istringstream names(list ? list : "");
    for (std::string name; std::getline(names, name, ',');) found->push_back(device_for(name));
    return found;
  }();
  return all;
}

int call(const char* name, const std::function<int()>& body) {
  constexpr size_t kLongestRecord = size_t{1} << 20;
  State& s = state();
  const std::lock_guard lock(s.mutex);
  if (s.calls.size() > kLongestRecord) s.calls.clear();
  s.calls += name;
  const bool chosen =
      s.failing_count > 0 && std::strstr(name, s.failing.c_str()) && s.failing_skipped-- <= 0;
  if (chosen) --s.failing_count;
  const int status = chosen ? s.failing_status : body();
  s.calls += '\n';
  return status;
}

int load_module(int device, void** module, const void* image) {
  if (!runs_on(whole_image(image), devices()[device].architecture)) return kNoBinary;
  *module = &state().modules.emplace_back(Module{std::string(whole_image(image)), device, {}});
  return kSuccess;
}

int find_kernel(void** kernel, void* module, const char* name) {
  Module& in = *static_cast<Module*>(module);
  auto known = std::ranges::find(in.kernels, name, &Kernel::name);
  if (known == in.kernels.end()) {
    void* twin = twin_symbol(devices()[in.device], name);
    if (!twin || in.image.find(name) == std::string_view::npos) return kNotFound;
    known =
        in.kernels.insert(known, {name, in.device, reinterpret_cast<void (*)(const void*)>(twin)});
  }
  *kernel = &*known;
  return kSuccess;
}

int launch(int device, void* kernel, const unsigned (&grid)[3], const unsigned (&block)[3],
           void* stream, void** arguments) {
  const Kernel& launched = *static_cast<Kernel*>(kernel);
  if (launched.device != device) return kInvalidDevice;
  if (grid[1] != 1 || grid[2] != 1 || block[1] != 1 || block[2] != 1) return kInvalidValue;
  std::ostringstream record;
  record << ' ' << device << ' ' << reinterpret_cast<std::uintptr_t>(stream) << ' ' << grid[0]
         << ' ' << launched.name;
  state().calls += record.str();
  const Workgroups which = state().streams.contains(stream) ? Workgroups::kAll : state().running;
  const std::string fault = with_injected_fault(launched.name, [&] {
    return run_grid(devices()[device], launched, grid[0], block[0], arguments[0], which);
  });
  if (fault.empty()) return kSuccess;
  std::fprintf(stderr, "emulated GPU: %s: %s\n", launched.name.c_str(), fault.c_str());
  return kLaunchFailed;
}

int create_stream(void** stream) {
  state().streams.insert(*stream = new char);
  return kSuccess;
}

int destroy_stream(void* stream) {
  if (state().streams.erase(stream) == 0) return kInvalidValue;
  delete static_cast<char*>(stream);
  return kSuccess;
}

int capture_status(void* stream, int* status) {
  *status = stream && stream == state().captured ? 1 : 0;
  return kSuccess;
}

int driver_version(int* version) {
  const char* given = std::getenv("EMULATED_GPU_DRIVER");
  *version = given ? std::stoi(given) : 12040;
  return kSuccess;
}

// Fresh memory holds NaN in every float type.
int allocate(void** data, size_t bytes) {
  *data = bytes > kMemoryBytes ? nullptr : operator new(bytes, kAlignment, std::nothrow);
  if (!*data) return kOutOfMemory;
  std::memset(*data, 0xff, bytes);
  add_allocation(*data, bytes);
  return kSuccess;
}

int release(void* data) {
  if (!remove_allocation(data)) return kInvalidValue;
  operator delete(data, kAlignment);
  return kSuccess;
}

int copy(void* to, const void* from, size_t bytes, const void* on_device) {
  if (!is_allocated(on_device, bytes)) return kInvalidValue;
  std::memcpy(to, from, bytes);
  return kSuccess;
}

}  // namespace emulator

using emulator::state;

void emulator_fail(const char* name, int status, int skipped, int count) {
  const std::lock_guard lock(state().mutex);
  state().failing = name;
  state().failing_status = status;
  state().failing_skipped = skipped;
  state().failing_count = count;
}

const char* emulator_take_calls() {
  const std::lock_guard lock(state().mutex);
  state().taken_calls = std::move(state().calls);
  state().calls.clear();
  return state().taken_calls.c_str();
}

void emulator_adopt(const void* start, size_t bytes) {
  const std::lock_guard lock(state().mutex);
  emulator::remove_allocation(start);
  if (bytes > 0) emulator::add_allocation(start, bytes);
}

size_t emulator_allocations() { return emulator::allocation_count(); }

void emulator_capture(void* stream) { state().captured = stream; }

void emulator_run_workgroups(Workgroups which) { state().running = which; }

const char* emulator_launch(const char* kernel, unsigned workgroups, unsigned threads,
                            const void* arguments) {
  const std::lock_guard lock(state().mutex);
  const emulator::Device& device = emulator::devices().at(0);
  auto* twin = reinterpret_cast<void (*)(const void*)>(emulator::twin_symbol(device, kernel));
  state().last_fault = twin ? emulator::run_grid(device, {kernel, 0, twin}, workgroups, threads,
                                                 arguments, state().running)
                            : "no such kernel";
  return state().last_fault.c_str();
}
