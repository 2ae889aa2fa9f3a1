tilewave_dependency(CLI11 CLI11::CLI11 https://github.com/CLIUtils/CLI11.git v2.4.2)
tilewave_dependency(fmt fmt::fmt https://github.com/fmtlib/fmt.git 10.2.1)
tilewave_dependency(nlohmann_json nlohmann_json::nlohmann_json
                    https://github.com/nlohmann/json.git v3.11.3)

file(GLOB embedded CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     doctor/*.json doctor/*.py ui/page/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${embedded})
set(rows "")
foreach(name IN LISTS embedded)
  file(READ ${name} text)
  string(APPEND rows "{\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()
configure_file(embedded.cpp.in embedded.cpp @ONLY)

file(GLOB sources CONFIGURE_DEPENDS *.cpp os/${os}*.cpp os/socket.cpp)
file(GLOB reporting CONFIGURE_DEPENDS doctor/*.cpp ui/*.cpp)
add_executable(tilewave_cli ${sources} ${reporting} ${CMAKE_CURRENT_BINARY_DIR}/embedded.cpp)
target_include_directories(tilewave_cli PRIVATE .)
# A wheel cannot count on the shared library of fmt.
set(fmt $<IF:$<OR:$<BOOL:${SKBUILD}>,$<BOOL:${WIN32}>>,fmt::fmt-header-only,fmt::fmt>)
target_link_libraries(tilewave_cli PRIVATE
  tilewave_internal CLI11::CLI11 ${fmt} nlohmann_json::nlohmann_json $<$<BOOL:${WIN32}>:ws2_32>)
target_compile_definitions(tilewave_cli PRIVATE TW_VERSION_TEXT="${PROJECT_VERSION}")
set_target_properties(tilewave_cli PROPERTIES
  OUTPUT_NAME tilewave RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# These spend their time in the compiler, not in the program.
set_source_files_properties(config.cpp db.cpp info.cpp main.cpp record_lines.cpp tune.cpp
                            ${reporting} PROPERTIES COMPILE_OPTIONS -O0)
