// The C API's contexts.
#include "api/boundary.h"
#include "core/thread_slot.h"

using tw::api::guarded;
using tw::api::required;

namespace {

void check_pool_size(int threads) {
  if (threads < 1) throw tw::invalid("threads: a pool needs at least 1, not ", threads);
}

std::string& thread_text() {
  static const tw::ThreadSlot slot([](void* text) { delete static_cast<std::string*>(text); });
  void* text = slot.get([] { return new std::string; });
  if (!text) throw std::bad_alloc();
  return *static_cast<std::string*>(text);
}

}  // namespace

tw_status tw_context_create(tw_context** context) {
  return guarded([&] {
    required(context, "context");
    *context = new tw_context;
  });
}

tw_status tw_context_copy(const tw_context* context, tw_context** copy) {
  return guarded([&] {
    required(copy, "copy");
    *copy = new tw_context(*required(context, "context"));
  });
}

void tw_context_destroy(tw_context* context) { delete context; }

tw_status tw_context_set(tw_context* context, const char* name, const char* value) {
  return guarded(
      [&] { required(context, "context")->set(required(name, "name"), required(value, "value")); });
}

tw_status tw_context_get(const tw_context* context, const char* name, const char** value) {
  return guarded([&] {
    std::string& text = thread_text();
    text = tw::find_setting(required(name, "name")).print(required(context, "context")->settings());
    *required(value, "value") = text.c_str();
  });
}

tw_status tw_context_set_stream(tw_context* context, void* stream) {
  return guarded([&] { required(context, "context")->set_stream(stream); });
}

tw_status tw_context_set_thread_pool(tw_context* context, tw_thread_pool_run run, void* pool,
                                     int threads) {
  return guarded([&] {
    if (run) check_pool_size(threads);
    required(context, "context")
        ->set_host_pool(tw::cpu::HostPool::in_this_process(run, pool, run ? threads : 0));
  });
}

tw_status tw_context_share_openmp(tw_context* context, const char* library, int threads) {
  return guarded([&] {
    check_pool_size(threads);
    required(context, "context")
        ->set_host_pool(tw::cpu::openmp_pool(required(library, "library"), threads));
  });
}
