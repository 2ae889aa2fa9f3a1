#include "find_db.h"

#include <algorithm>
#include <utility>

#include "core/error.h"

namespace tw::cli {
namespace {

class KeyFields {
 public:
  explicit KeyFields(std::string_view key) : fields_(split(key, '-')) {}

  size_t left() const { return fields_.size() - next_; }

  // The filter is the first field of the form AxB, and follows the channels and the input's sizes.
  Index rank() const {
    const auto is_list = [](auto field) { return field.find('x') != std::string_view::npos; };
    return std::ranges::find_if(fields_, is_list) - fields_.begin() - 1;
  }

  std::string_view word(std::string_view what) {
    if (left() == 0) throw invalid("find-db key: it ends before its ", what);
    return fields_[next_++];
  }

  Index number(std::string_view what) {
    return parse_integer(word(what), concat("find-db key: ", what));
  }

  // Channels, then spatial sizes.
  Sizes tensor(std::string_view what) {
    Sizes sizes;
    for (Index axis = 0; axis <= rank(); ++axis) sizes.push_back(number(what));
    return sizes;
  }

  Sizes per_axis(std::string_view what) {
    Sizes values = parse_sizes(word(what), concat("find-db key: ", what));
    if (std::ssize(values) == rank()) return values;
    throw invalid("find-db key: ", what, " ", values, " does not have ", rank(), " axes");
  }

 private:
  std::vector<std::string_view> fields_;
  size_t next_ = 0;
};

DType read_dtype(std::string_view word) {
  if (word.size() > 4 &&
      (word.starts_with("fp") || word.starts_with("bf") || word.starts_with("int"))) {
    throw unsupported("find-db key: mixed types, ", quote(word), ", are not supported");
  }
  return parse_dtype(word, "find-db key: type");
}

// The direction, and suffixes such as _g32.
void read_ending(std::string_view ending, ConvProblem& conv) {
  const auto parts = split(ending, '_');
  if (parts[0] != "f" && parts[0] != "b" && parts[0] != "w") {
    throw invalid("find-db key: direction ", quote(parts[0]), " is not F, B or W");
  }
  if (parts[0] == "b") conv.direction = Direction::kDataGradient;
  if (parts[0] == "w") conv.direction = Direction::kWeightGradient;
  for (auto suffix = parts.begin() + 1; suffix != parts.end(); ++suffix) {
    if (suffix->starts_with('g')) {
      conv.groups = parse_integer(suffix->substr(1), "find-db key: groups");
    } else if (*suffix != "cxtf32") {  // Which permits TF32, and does not demand it.
      throw unsupported("find-db key: the suffix ", quote(*suffix), " is not supported");
    }
  }
}

}  // namespace

std::optional<std::string_view> find_db_key(std::string_view line) {
  std::string_view key = trim(line.substr(0, line.find('=')));
  key = trim(key.substr(key.rfind(':') + 1));
  if (key.empty() || key[0] < '0' || key[0] > '9' || std::ranges::count(key, '-') < 8 ||
      key.find_first_of(" \t/") != std::string_view::npos) {
    return std::nullopt;
  }
  const std::string lowered = lower(key);
  const Index rank = KeyFields(lowered).rank();
  return rank == 2 || rank == 3 ? std::optional(key) : std::nullopt;
}

Problem parse_find_db_key(std::string_view key) {
  const std::string lowered = lower(key);
  KeyFields fields(lowered);
  Sizes input = fields.tensor("input size");
  Sizes weight = fields.per_axis("filter");
  Sizes output = fields.tensor("output size");
  const Index batch = fields.number("batch");
  const Sizes pads = fields.per_axis("padding"), strides = fields.per_axis("stride");
  const Sizes dilations = fields.per_axis("dilation");
  const bool bias = fields.number("bias") != 0;
  ConvLayouts layouts;
  layouts.input = layouts.weight = layouts.output = fields.word("layout");
  if (fields.left() > 2) {
    layouts.weight = fields.word("layout");
    layouts.output = fields.word("layout");
  }
  const DType dtype = read_dtype(fields.word("type"));
  ConvProblem conv;
  read_ending(fields.word("direction"), conv);
  if (fields.left() > 0) throw invalid("find-db key: it goes on after its direction");

  // A gradient's key names the forward pass's output first.
  if (conv.direction != Direction::kForward) {
    std::swap(input, output);
    std::swap(layouts.input, layouts.output);
  }
  for (size_t i = 0; i < pads.size(); ++i) {
    conv.windows.push_back({strides[i], dilations[i], pads[i], pads[i]});
  }
  weight.insert(weight.begin(), {output[0], input[0] / max(conv.groups, 1)});
  input.insert(input.begin(), batch);
  output.insert(output.begin(), batch);
  lay_out(conv, dtype, std::move(input), std::move(weight), bias, layouts);
  if (conv.output.sizes != output) {
    throw invalid("find-db key: its output is ", output, ", but its other fields give ",
                  conv.output.sizes);
  }
  return conv;
}

}  // namespace tw::cli
