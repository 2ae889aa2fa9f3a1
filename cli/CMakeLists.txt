tilewave_dependency(CLI11 CLI11::CLI11 https://github.com/CLIUtils/CLI11.git v2.4.2)
tilewave_dependency(fmt fmt::fmt https://github.com/fmtlib/fmt.git 10.2.1)
tilewave_dependency(nlohmann_json nlohmann_json::nlohmann_json
                    https://github.com/nlohmann/json.git v3.11.3)

file(GLOB sources CONFIGURE_DEPENDS *.cpp os/${os}.cpp)
add_executable(tilewave_cli ${sources})
# A wheel cannot count on the shared library of fmt.
set(fmt $<IF:$<OR:$<BOOL:${SKBUILD}>,$<BOOL:${WIN32}>>,fmt::fmt-header-only,fmt::fmt>)
target_link_libraries(tilewave_cli PRIVATE
  tilewave_internal CLI11::CLI11 ${fmt} nlohmann_json::nlohmann_json)
target_compile_definitions(tilewave_cli PRIVATE TW_VERSION_TEXT="${PROJECT_VERSION}")
set_target_properties(tilewave_cli PROPERTIES
  OUTPUT_NAME tilewave RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# These spend their time in the compiler, not in the program.
set_source_files_properties(config.cpp db.cpp info.cpp main.cpp record_lines.cpp tune.cpp
                            PROPERTIES COMPILE_OPTIONS -O0)
