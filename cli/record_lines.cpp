#include "record_lines.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "tuning/similarity.h"

namespace tw::cli {
namespace {

using Json = nlohmann::json;

constexpr Index kFormatVersion = 1;

void read(const Json& value, std::string_view name, std::string& text) {
  if (!value.is_string()) throw invalid(name, ": is not a string");
  text = lower(trim(value.get<std::string>()));
  if (text != printable(text)) throw invalid(name, ": has control characters");
}

template <class Number>
void read(const Json& value, std::string_view name, Number& number) {
  constexpr double kLargest = 1e18;
  if (!value.is_number() || value.get<double>() < 0 || value.get<double>() > kLargest) {
    throw invalid(name, ": is not a number between 0 and 10^18");
  }
  number = value.get<Number>();
}

}  // namespace

void add_fields(nlohmann::ordered_json& json, const tuning::Record& record) {
  json["version"] = kFormatVersion;
  tuning::Record::for_each_field(record,
                                 [&](const char* name, const auto& value) { json[name] = value; });
}

tuning::Record parse_record(std::string_view line) {
  const Json json = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object()) throw invalid("this is not a JSON object");
  std::map<std::string, const Json*, std::less<>> fields;
  for (const auto& field : json.items()) fields[lower(field.key())] = &field.value();

  Index version = kFormatVersion;
  if (fields.contains("version")) read(*fields["version"], "version", version);
  if (version > kFormatVersion) throw invalid("version: ", version, " is from a newer Tilewave");
  for (const char* name : {"hardware", "problem", "solver", "solver_version"}) {
    if (!fields.contains(name)) throw invalid(name, ": is missing");
  }
  fields.erase("flops");
  tuning::Record record;
  tuning::Record::for_each_field(record, [&](const char* name, auto& member) {
    if (fields.contains(name)) read(*fields[name], name, member);
  });
  const Problem problem = parse_problem(record.problem);
  const tuning::Outline outline(problem);
  record.problem = text(problem);
  record.kind = outline.kind;
  record.flops = outline.flops;
  return record;
}

}  // namespace tw::cli
