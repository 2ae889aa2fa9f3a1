#include "miopen_command.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/error.h"

namespace tw::cli {
namespace {

constexpr size_t kNotFound = std::string_view::npos;
constexpr int kAllDirections = 0;
constexpr std::pair<int, Direction> kDirectionBits[] = {
    {1, Direction::kForward}, {2, Direction::kDataGradient}, {4, Direction::kWeightGradient}};

constexpr std::pair<std::string_view, DType> kBases[] = {{"conv", DType::kF32},
                                                         {"convfp16", DType::kF16},
                                                         {"convbfp16", DType::kBf16},
                                                         {"convint8", DType::kI8},
                                                         {"convfp8", DType::kE4m3}};

struct Flag {
  char letter;
  std::string_view name;
  std::string_view default_value;
};

// clang-format off
constexpr Flag kFlags[] = {
    {'n', "batchsize", "100"}, {'c', "in_channels", "3"}, {'k', "out_channels", "32"},
    {'_', "spatial_dim", "2"}, {'g', "group_count", "1"}, {'m', "mode", "conv"},
    {'!', "in_d", "32"}, {'H', "in_h", "32"}, {'W', "in_w", "32"},
    {'@', "fil_d", "3"}, {'y', "fil_h", "3"}, {'x', "fil_w", "3"},
    {'$', "pad_d", "0"}, {'p', "pad_h", "0"}, {'q', "pad_w", "0"},
    {'#', "conv_stride_d", "1"}, {'u', "conv_stride_h", "1"}, {'v', "conv_stride_w", "1"},
    {'^', "dilation_d", "1"}, {'l', "dilation_h", "1"}, {'j', "dilation_w", "1"},
    {'%', "trans_output_pad_d", "0"}, {'Y', "trans_output_pad_h", "0"},
    {'X', "trans_output_pad_w", "0"}, {'z', "pad_mode", "default"},
    {'I', "in_layout", "nchw"}, {'f', "fil_layout", "nchw"}, {'O', "out_layout", "nchw"},
    {'F', "forw", ""}, {'b', "bias", "0"},
    // These change the problem in ways that Tilewave does not run.
    {'r', "pad_val", "0"}, {'Z', "tensor_vect", "0"}, {'L', "vector_length", "1"},
    {'U', "in_cast_type", "-1"}, {'R', "wei_cast_type", "-1"}, {'T', "out_cast_type", "-1"},
    // These only steer the driver.
    {'M', "math_type", ""}, {'i', "iter", ""}, {'V', "verify", ""}, {'P', "printconv", ""},
    {'t', "time", ""}, {'w', "wall", ""}, {'s', "search", ""}, {'S', "solution", ""},
    {'G', "gpualloc", ""}, {'o', "dump_output", ""}, {'d', "in_data", ""}, {'e', "weights", ""},
    {'a', "in_bias", ""}, {'D', "dout_data", ""}, {'C', "verification_cache", ""},
};
// clang-format on

std::string_view unquoted(std::string_view word) {
  const size_t first = word.find_first_not_of("\"'`");
  return first == kNotFound ? "" : word.substr(first, word.find_last_not_of("\"'`") - first + 1);
}

bool is_flag(std::string_view word) {
  return word.size() > 1 && word[0] == '-' && (word[1] < '0' || word[1] > '9') &&
         word.find_first_not_of("->") != kNotFound;
}

// A comment, a pipe or a redirection.
bool ends_command(std::string_view word) {
  return word.starts_with("2>") ||
         (!word.empty() && std::string_view("#|>&;").find(word[0]) != kNotFound);
}

class Flags {
 public:
  explicit Flags(std::string_view text) {
    std::ranges::transform(kFlags, values_.begin(), &Flag::default_value);
    auto parts = words(text);
    std::ranges::transform(parts, parts.begin(), unquoted);
    parts.erase(std::ranges::find_if(parts, ends_command), parts.end());
    for (auto word = parts.begin(); word != parts.end(); word += 2) {
      if (!is_flag(*word)) {
        // Published lists put timings after the command.
        if (std::none_of(word, parts.end(), is_flag)) break;
        throw invalid("expected a flag, but found ", quote(*word));
      }
      const size_t flag = find(*word);
      if (word + 1 == parts.end() || is_flag(word[1])) throw invalid(*word, " has no value");
      values_[flag] = unquoted(word[1].substr(0, word[1].find_first_of(",;")));
    }
  }

  std::string word(std::string_view name) const { return lower(values_[find(concat("--", name))]); }

  Index number(std::string_view name) const {
    return parse_integer(word(name), spelling(find(concat("--", name))));
  }

  Index positive(std::string_view name) const {
    const Index value = number(name);
    if (value >= 1) return value;
    throw invalid(spelling(find(concat("--", name))), ": ", value, " is less than 1");
  }

  void require_default(std::string_view name) const {
    const size_t flag = find(concat("--", name));
    if (values_[flag] == kFlags[flag].default_value) return;
    throw unsupported(spelling(flag), " ", quote(values_[flag]), " is not supported");
  }

 private:
  static size_t find(std::string_view word) {
    const std::string name = word.starts_with("--") ? lower(word.substr(2)) : "";
    const auto* flag = std::ranges::find_if(kFlags, [&](const Flag& f) {
      return f.name == name || (word.size() == 2 && f.letter == word[1]);
    });
    if (flag == std::end(kFlags)) throw invalid("unknown flag ", quote(word));
    return flag - kFlags;
  }

  static std::string spelling(size_t flag) {
    return concat("-", std::string(1, kFlags[flag].letter), " (--", kFlags[flag].name, ")");
  }

  std::array<std::string_view, std::size(kFlags)> values_;
};

void apply_pad_mode(const std::string& mode, ConvProblem& conv, const Sizes& input,
                    const Sizes& weight) {
  if (mode == "default") return;
  if (mode != "same" && mode != "valid") {
    throw invalid("--pad_mode: ", quote(mode), " is not one of default, same, valid");
  }
  // The driver ignores the mode unless these hold.
  const bool undilated = std::ranges::all_of(conv.windows, [](auto& w) { return w.dilation == 1; });
  const bool pointwise =
      std::all_of(weight.begin() + 2, weight.end(), [](Index n) { return n == 1; });
  if (conv.transposed || !(undilated || pointwise)) return;
  for (size_t axis = 0; axis < conv.windows.size(); ++axis) {
    Window& window = conv.windows[axis];
    const Index last_step = (input[axis + 2] - 1) % window.stride + 1;
    window.pad_before = mode == "same" ? max(weight[axis + 2] - last_step, 0) / 2 : 0;
    window.pad_after = window.pad_before;
  }
}

ConvProblem read_conv(const Flags& flags, DType dtype) {
  for (const auto* name : {"pad_val", "tensor_vect", "vector_length", "in_cast_type",
                           "wei_cast_type", "out_cast_type"}) {
    flags.require_default(name);
  }
  const Index rank = flags.number("spatial_dim");
  if (rank != 2 && rank != 3) throw invalid("--spatial_dim: ", rank, " is neither 2 nor 3");
  const std::string mode = flags.word("mode");
  if (mode != "conv" && mode != "trans") {
    throw invalid("-m (--mode): ", quote(mode), " is neither conv nor trans");
  }

  ConvProblem conv;
  conv.transposed = mode == "trans";
  conv.groups = flags.positive("group_count");
  const Index channels = flags.positive("in_channels"), filters = flags.positive("out_channels");
  if (channels % conv.groups != 0 || filters % conv.groups != 0) {
    throw invalid("-g (--group_count): ", conv.groups, " groups do not divide ", channels,
                  " input and ", filters, " output channels");
  }
  Sizes input = {flags.positive("batchsize"), channels};
  Sizes weight = conv.transposed ? Sizes{channels, filters / conv.groups}
                                 : Sizes{filters, channels / conv.groups};
  for (const char letter : std::string_view("dhw").substr(3 - rank)) {
    const std::string axis(1, letter);
    input.push_back(flags.positive("in_" + axis));
    weight.push_back(flags.positive("fil_" + axis));
    const Index pad = flags.number("pad_" + axis);
    conv.windows.push_back({flags.positive("conv_stride_" + axis),
                            flags.positive("dilation_" + axis), pad, pad,
                            conv.transposed ? flags.number("trans_output_pad_" + axis) : 0});
  }
  apply_pad_mode(flags.word("pad_mode"), conv, input, weight);
  lay_out(conv, dtype, std::move(input), std::move(weight), flags.number("bias") != 0,
          {flags.word("in_layout"), flags.word("fil_layout"), flags.word("out_layout")});
  return conv;
}

// Old logs give the direction only as the name of the function that was called.
int directions_named_in(std::string_view lowered_prefix) {
  if (lowered_prefix.find("convolutionbackwarddata") != kNotFound) return 2;
  if (lowered_prefix.find("convolutionbackwardweights") != kNotFound) return 4;
  return lowered_prefix.find("convolutionforward") != kNotFound ? 1 : kAllDirections;
}

// Removes the first word from `text`.
std::string_view take_word(std::string_view& text) {
  text = trim(text);
  const std::string_view word = text.substr(0, text.find_first_of(" \t"));
  text.remove_prefix(word.size());
  return unquoted(word);
}

}  // namespace

bool DriverCommand::is_convolution() const { return lower(base).starts_with("conv"); }

std::optional<DriverCommand> find_driver_command(std::string_view line) {
  const std::string lowered = lower(line);
  const auto command_at = [&](std::string_view rest, bool named) -> std::optional<DriverCommand> {
    DriverCommand command{take_word(rest), trim(rest), kAllDirections};
    const bool known =
        std::ranges::count(kBases, lower(command.base), [](auto& b) { return b.first; }) > 0;
    if (!is_flag(take_word(rest)) || !(named || known)) return std::nullopt;
    return command;
  };
  for (size_t at = lowered.find("miopendriver"); at != kNotFound;
       at = lowered.find("miopendriver", at + 1)) {
    std::string_view rest = line.substr(at);
    take_word(rest);
    if (auto command = command_at(rest, true)) {
      command->directions = directions_named_in(std::string_view(lowered).substr(0, at));
      return command;
    }
  }
  return command_at(line, false);
}

std::vector<Problem> parse_driver_command(const DriverCommand& command) {
  const auto* base =
      std::ranges::find(kBases, lower(command.base), [](auto& b) { return b.first; });
  if (base == std::end(kBases)) {
    throw unsupported("the driver's ", quote(command.base), " is not supported");
  }
  const Flags flags(command.flags);
  ConvProblem conv = read_conv(flags, base->second);

  const Index bits = flags.word("forw").empty() ? command.directions : flags.number("forw");
  if (bits < 0 || bits > 7) throw invalid("-F (--forw): ", bits, " is not between 0 and 7");
  std::vector<Problem> problems;
  for (const auto& [bit, direction] : kDirectionBits) {
    conv.direction = direction;
    if (bits == kAllDirections || (bits & bit) != 0) problems.emplace_back(conv);
  }
  return problems;
}

}  // namespace tw::cli
