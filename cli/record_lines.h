// A tuning record as a line of JSON, which `db export` writes and `db import` reads.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

#include "tuning/record.h"

namespace tw::cli {

void add_fields(nlohmann::ordered_json& json, const tuning::Record& record);

// Ignores the fields that it does not know. Throws an Error that names a faulty one.
tuning::Record parse_record(std::string_view line);

}  // namespace tw::cli
