set(INSTALL_GTEST OFF)
set(BUILD_GMOCK OFF)
tilewave_dependency(GTest GTest::gtest_main https://github.com/google/googletest.git v1.15.2)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
if(WIN32)
  list(FILTER sources EXCLUDE REGEX sampled_test)  # It maps one file over and over, as Linux can.
endif()
add_executable(tilewave_tests ${sources})
target_link_libraries(tilewave_tests PRIVATE tilewave tilewave_internal GTest::gtest_main)
target_include_directories(tilewave_tests PRIVATE ..)
# The time goes into the library and the reference, so the tests themselves compile quickly.
target_compile_options(tilewave_tests PRIVATE -O0)
# Some are written as programs for an earlier release were, whose structs had fewer fields.
set_source_files_properties(api_test.cpp attention_api_test.cpp PROPERTIES
  COMPILE_OPTIONS -Wno-missing-field-initializers)
set_target_properties(tilewave_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_test(NAME tilewave_tests COMMAND tilewave_tests --gtest_filter=-*Huge*)

option(TILEWAVE_EMULATE_AVX512 "Also test AVX-512's tile shapes on AVX2" ON)
if(TILEWAVE_EMULATE_AVX512 AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_source_files_properties(backends.cpp PROPERTIES COMPILE_DEFINITIONS TW_EMULATE_AVX512)
  tilewave_cpu_kernels(emulated_avx512_bf16 emulated_avx512_bf16.h -mavx2 -mfma -mf16c -Wno-psabi)
  # Its wide vectors split in two, which at -O2 takes the compiler minutes.
  target_compile_options(tilewave_kernels_emulated_avx512_bf16 PRIVATE -O1)
  target_include_directories(tilewave_kernels_emulated_avx512_bf16 PRIVATE .)
  target_link_libraries(tilewave_tests PRIVATE tilewave_kernels_emulated_avx512_bf16)
endif()
