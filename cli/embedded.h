// The page, the doctor's data and its Python probe, which the build puts in the program.
#pragma once

#include <map>
#include <string_view>

namespace tw::cli {

// By their path under cli.
const std::map<std::string_view, std::string_view>& embedded_files();

}  // namespace tw::cli
