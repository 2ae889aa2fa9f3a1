// The build includes this first. It makes every later function device code, so none needs marking.
#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

#pragma clang force_cuda_host_device begin
