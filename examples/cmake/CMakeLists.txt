# Builds against an installed Tilewave:
#   cmake -S examples/cmake -B example -DCMAKE_PREFIX_PATH=PREFIX && cmake --build example
cmake_minimum_required(VERSION 3.22)
project(TilewaveExample LANGUAGES C CXX)

find_package(Tilewave 0.1 REQUIRED)

add_executable(matmul matmul.c)
target_link_libraries(matmul PRIVATE Tilewave::tilewave)

add_executable(conv conv.cpp)
target_compile_features(conv PRIVATE cxx_std_20)
target_link_libraries(conv PRIVATE Tilewave::tilewave)
