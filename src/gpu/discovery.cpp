#include "gpu/discovery.h"

#include <atomic>

#include "core/error.h"
#include "core/os.h"
#include "gpu/code_objects.h"
#include "gpu/libraries.h"

namespace tw::gpu {
namespace {

struct RuntimeKind {
  std::string_view name, stem;
  std::unique_ptr<Runtime> (*open)(void*, std::string);
};

constexpr RuntimeKind kKinds[] = {{"HIP", "amdhip64", open_hip},
                                  {"CUDA", os::kIsWindows ? "nvcuda" : "cuda", open_cuda}};

// Returns why it has no devices, or fills `found`. The library stays open either way, since
// neither runtime can be unloaded safely.
std::string try_runtime(const RuntimeKind& kind, const std::vector<std::string>& paths,
                        Discovery& found) {
  std::string reason =
      concat(kind.name, " is not installed (no ", os::library_file(kind.stem), " was found)");
  for (const std::string& path : paths) {
    void* library = os::open_library(path);
    if (!library) {
      const std::string cause = os::library_error();
      if (Path(path).has_parent_path()) reason = concat(kind.name, " did not load: ", cause);
      continue;
    }
    std::string where = loaded_library(kind.stem);
    try {
      auto runtime = kind.open(library, where);
      const std::vector<DeviceProperties> devices = runtime->start();
      if (devices.empty()) return concat(kind.name, " (", where, ") sees no device");
      for (const DeviceProperties& device : devices) {
        found.devices.push_back(
            std::make_unique<Device>(*runtime, std::ssize(found.devices), device));
      }
      found.runtime = std::move(runtime);
      return {};
    } catch (const Error& error) {
      found.devices.clear();
      found.runtime_failed |= error.fault() == Fault::kDevice;
      return concat(kind.name, " (", where, ") sees no device: ", error.what());
    }
  }
  return reason;
}

Discovery search() {
  Discovery found;
  if (code_objects().empty()) {
    found.why_none = "this is a CPU-only build";
    return found;
  }
  // A runtime that the process has loaded owns the caller's tensors, so it comes before any other.
  std::vector<std::string> reasons;
  std::vector<const RuntimeKind*> not_loaded;
  for (const RuntimeKind& kind : kKinds) {
    const std::string path = loaded_library(kind.stem);
    if (path.empty()) {
      not_loaded.push_back(&kind);
    } else if (!found.runtime) {
      reasons.push_back(try_runtime(kind, {path}, found));
    }
  }
  for (const RuntimeKind* kind : not_loaded) {
    if (!found.runtime)
      reasons.push_back(try_runtime(*kind, installed_libraries(kind->stem), found));
  }
  if (!found.runtime) found.why_none = join(reasons, "; ");
  return found;
}

// Never destroyed: the runtime may already have shut down when the process exits.
std::atomic<const Discovery*>& latest() {
  static std::atomic<const Discovery*> found = new Discovery(search());
  return found;
}

// A driver that was busy once must not cost the process its GPUs for good.
void search_again_after_a_failure() {
  const Discovery* known = latest();
  if (known->runtime || !known->runtime_failed) return;
  auto again = std::make_unique<Discovery>(search());
  if (again->runtime && latest().compare_exchange_strong(known, again.get())) {
    [[maybe_unused]] const Discovery* kept = again.release();
  }
}

}  // namespace

const Discovery& discover() { return *latest(); }

const Device& usable_device(Index index) {
  search_again_after_a_failure();
  const Discovery& found = discover();
  std::string reason = found.why_none;
  if (reason.empty() && index >= std::ssize(found.devices)) {
    reason = concat(found.runtime->name(), " sees only ", found.devices.size(),
                    " GPU(s), numbered from 0");
  }
  if (reason.empty()) reason = found.devices[index]->why_unusable();
  if (!reason.empty()) throw unsupported("device: gpu:", index, " is not available: ", reason);
  return *found.devices[index];
}

}  // namespace tw::gpu
