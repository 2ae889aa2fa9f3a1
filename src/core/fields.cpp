#include "core/fields.h"

#include <algorithm>

#include "core/error.h"

namespace tw {

FieldReader::FieldReader(std::span<const std::string_view> fields) {
  for (const std::string_view field : fields) {
    const size_t equals = field.find('=');
    const std::string_view key = field.substr(0, equals);
    if (std::any_of(fields_.begin(), fields_.end(), [&](auto& f) { return f.first == key; })) {
      throw invalid("field ", quote(key), " is given twice");
    }
    fields_.emplace_back(key, equals == std::string_view::npos ? "on" : field.substr(equals + 1));
  }
}

std::optional<std::string_view> FieldReader::find(std::string_view key) {
  if (std::find(known_keys_.begin(), known_keys_.end(), key) == known_keys_.end()) {
    known_keys_.emplace_back(key);
  }
  for (const auto& [field, value] : fields_) {
    if (field == key) return value;
  }
  return std::nullopt;
}

std::string_view FieldReader::require(std::string_view key) {
  if (const auto value = find(key)) return *value;
  throw invalid("the field ", key, "= is missing");
}

Index FieldReader::size(std::string_view key) {
  const Index value = parse_integer(require(key), key);
  if (value < 0) throw invalid(key, ": ", value, " is negative");
  check_sizes({value}, key);
  return value;
}

bool FieldReader::flag(std::string_view key) {
  return parse_switch(find(key).value_or("off"), key);
}

DType FieldReader::dtype() { return parse_dtype(find("dtype").value_or("f32"), "dtype"); }

Direction FieldReader::direction(std::initializer_list<Direction> choices) {
  const std::string_view text = find("direction").value_or(name(Direction::kForward));
  std::vector<std::string_view> names;
  for (const Direction choice : choices) {
    if (name(choice) == text) return choice;
    names.push_back(name(choice));
  }
  throw invalid("direction: ", quote(text), " is not one of ", join(names, ", "));
}

Tensor FieldReader::strided(std::string_view name, Tensor tensor) {
  const std::string key = concat(name, "_strides");
  if (const auto strides = find(key)) tensor.strides = parse_sizes(*strides, key);
  return tensor;
}

void FieldReader::reject_unread() const {
  for (const auto& [key, value] : fields_) {
    if (std::find(known_keys_.begin(), known_keys_.end(), key) == known_keys_.end()) {
      throw invalid("unknown field ", quote(key), "; this line takes ", join(known_keys_, ", "));
    }
  }
}

void FieldWriter::flag(std::string_view key, bool on) {
  if (on) line_ += concat(" ", key);
}

void FieldWriter::strides(std::string_view name, const Tensor& tensor, const Tensor& implied) {
  if (!tensor.same_layout(implied)) add(concat(name, "_strides"), tensor.strides);
}

void FieldWriter::strides(std::string_view name, const Tensor& tensor) {
  strides(name, tensor, Tensor::contiguous(tensor.dtype, tensor.sizes));
}

std::string FieldWriter::finish(Direction direction) {
  if (direction != Direction::kForward) add("direction", name(direction));
  return std::move(line_);
}

Tensor read_tensor(FieldReader& fields, std::string_view name, DType dtype, const Sizes& sizes) {
  return fields.strided(name, Tensor::contiguous(dtype, sizes, name));
}

std::optional<Tensor> read_optional(FieldReader& fields, std::string_view name, DType usual,
                                    const Sizes& sizes) {
  const auto type = fields.find(name);
  if (!type) return std::nullopt;
  return read_tensor(fields, name, *type == "on" ? usual : parse_dtype(*type, name), sizes);
}

void write_optional(FieldWriter& line, std::string_view name, const std::optional<Tensor>& tensor) {
  if (tensor) line.add(name, tw::name(tensor->dtype));
}

void write_strides(FieldWriter& line, const Operands& operands) {
  for (const Operand& operand : operands) {
    if (const Tensor* tensor = operand.tensor) {
      line.strides(operand.name, *tensor);
    }
  }
}

}  // namespace tw
