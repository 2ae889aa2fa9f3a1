// The `key=value` words that make up a problem's line.
#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/direction.h"
#include "core/tensor.h"
#include "core/text.h"

namespace tw {

class FieldReader {
 public:
  explicit FieldReader(std::span<const std::string_view> fields);

  std::optional<std::string_view> find(std::string_view key);
  std::string_view require(std::string_view key);
  Index size(std::string_view key);
  bool flag(std::string_view key);  // A bare word, or key=on.

  DType dtype();
  Direction direction(std::initializer_list<Direction> choices);
  // The tensor with the strides of the field `<name>_strides`, if the line has one.
  Tensor strided(std::string_view name, Tensor tensor);

  // Throws if the line has a field that nothing asked for.
  void reject_unread() const;

 private:
  std::vector<std::pair<std::string_view, std::string_view>> fields_;
  std::vector<std::string> known_keys_;
};

class FieldWriter {
 public:
  FieldWriter(std::string_view op, DType dtype) : line_(concat(op, " dtype=", name(dtype))) {}

  template <class Value>
  void add(std::string_view key, const Value& value) {
    line_ += concat(" ", key, "=", value);
  }
  void flag(std::string_view key, bool on);
  // Writes the strides only if they differ from those that the rest of the line implies.
  void strides(std::string_view name, const Tensor& tensor, const Tensor& implied);
  void strides(std::string_view name, const Tensor& tensor);  // A contiguous one is implied.
  std::string finish(Direction direction);

 private:
  std::string line_;
};

// A contiguous tensor, unless the line gives its strides.
Tensor read_tensor(FieldReader& fields, std::string_view name, DType dtype, const Sizes& sizes);
// The same if the line has the field `name`, whose value is a type, or `on` for the usual one.
std::optional<Tensor> read_optional(FieldReader& fields, std::string_view name, DType usual,
                                    const Sizes& sizes);
void write_optional(FieldWriter& line, std::string_view name, const std::optional<Tensor>& tensor);
void write_strides(FieldWriter& line, const Operands& operands);

}  // namespace tw
