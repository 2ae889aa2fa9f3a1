find_package(Threads REQUIRED)

set(instruction_sets baseline)
tilewave_cpu_kernels(baseline cpu/isa/baseline.h)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  tilewave_cpu_kernels(avx2 cpu/isa/avx2.h ${avx2})
  tilewave_cpu_kernels(avx512 cpu/isa/avx512.h ${avx512})
  tilewave_cpu_kernels(avx512_bf16 cpu/isa/avx512.h ${avx512} -mavx512bf16)
  list(APPEND instruction_sets avx2 avx512 avx512_bf16)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  tilewave_cpu_kernels(neon cpu/isa/neon.h)
  list(APPEND instruction_sets neon)
endif()
list(TRANSFORM instruction_sets REPLACE ".+" "$<TARGET_OBJECTS:tilewave_kernels_\\0>"
     OUTPUT_VARIABLE kernel_objects)

tilewave_embed_gpu_code()

file(GLOB internal_sources CONFIGURE_DEPENDS
     core/*.cpp core/os/${os}*.cpp cpu/*.cpp gpu/*.cpp reference/*.cpp select/*.cpp tuning/*.cpp)
add_library(tilewave_internal STATIC ${internal_sources} ${kernel_objects}
            $<TARGET_OBJECTS:tilewave_code_objects>)
target_include_directories(tilewave_internal PUBLIC .)
target_link_libraries(tilewave_internal PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
if(TILEWAVE_FIND_RACES)
  target_compile_options(tilewave_internal PUBLIC -fsanitize=thread -O1 -g1)
  target_link_options(tilewave_internal PUBLIC -fsanitize=thread)
endif()

file(GLOB api_sources CONFIGURE_DEPENDS api/*.cpp)
add_library(tilewave SHARED ${api_sources})
add_library(Tilewave::tilewave ALIAS tilewave)
target_include_directories(tilewave PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(tilewave PRIVATE tilewave_internal)
if(WIN32)
  set_target_properties(tilewave PROPERTIES
    PREFIX "" RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
else()
  # Never unloaded, since the pool's threads sleep inside it.
  target_link_options(tilewave PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map LINKER:-z,nodelete
    $<$<NOT:$<BOOL:${TILEWAVE_SANITIZE}>>:LINKER:--no-undefined>)
endif()
set_target_properties(tilewave PROPERTIES VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
