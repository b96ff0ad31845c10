#include "base/columns.h"
#include "base/errors.h"
#include "base/json_writer.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/extras.h"
#include "checkpoint/lookup.h"
#include "kernels/numbers.h"
#include "render/show/selection.h"
#include "render/show/words.h"
#include "tensor/impl.h"
#include "tensorgraft/values.h"

namespace tensorgraft {
namespace {

using show::Axis;
using Axes = std::span<const Axis>;

/// Nests the printed elements of an array, given in C order, in brackets.
class Nesting {
 public:
  explicit Nesting(std::vector<std::string> words) : words_(std::move(words)) {}

  void write(JsonWriter& json, Axes axes) {
    if (axes.empty()) {
      json.literal(words_[next_++]);
      return;
    }
    json.begin_array();
    for (std::int64_t i = 0; i < axes[0].count; ++i) write(json, axes.subspan(1));
    json.end();
  }

  /// As NumPy's print(). `depth` brackets are open already.
  std::string text(Axes axes, std::size_t depth = 0) {
    if (words_.empty()) return "[]";
    if (axes.empty()) return words_[next_++];
    std::vector<std::string> items;
    for (std::int64_t i = 0; i < axes[0].shown(); ++i) {
      if (axes[0].elided && i == Axis::edge) items.emplace_back("...");
      items.push_back(text(axes.subspan(1), depth + 1));
    }
    const std::string indent(depth + 1, ' ');
    if (axes.size() == 1) return "[" + wrapped(items, indent) + "]";
    return "[" + joined(items, std::string(axes.size() - 1, '\n') + indent) + "]";
  }

 private:
  static std::string wrapped(const std::vector<std::string>& words, const std::string& indent) {
    constexpr std::size_t line_width = 75;
    std::string text;
    std::size_t column = indent.size();
    for (const std::string& word : words) {
      const std::size_t width = display_width(word);
      // Every open bracket may yet close on this line.
      if (!text.empty() && column + 1 + width + indent.size() > line_width) {
        text.resize(text.find_last_not_of(' ') + 1);
        text += "\n" + indent;
        column = indent.size();
      } else if (!text.empty()) {
        text += ' ';
        ++column;
      }
      text += word;
      column += width;
    }
    return text;
  }

  std::vector<std::string> words_;
  std::size_t next_ = 0;
};

std::vector<std::string> words_of(const Tensor& tensor, const show::Selection& selection, bool json,
                                  const JobOptions& job) {
  if (holds_strings(tensor.dtype())) {
    std::vector<std::string> words = show::read_strings(tensor, selection, job);
    for (std::string& word : words)
      word = json ? JsonWriter(0).string(word).finish() : in_quotes(word);
    return words;
  }
  if (!is_numeric(tensor.dtype())) {
    throw unimplemented("{} is kept as raw bytes, so its values cannot be shown",
                        name_of(tensor.dtype()));
  }
  const std::string cells = show::read_cells(tensor, selection, job);
  return (json ? show::json_words : show::aligned_words)(tensor.dtype(), bytes_of(cells));
}

std::string render_tensor(const Entry& entry, Rendering rendering, const ShowOptions& options,
                          const JobOptions& job) {
  const bool as_json = rendering == Rendering::json;
  show::Selection selection = show::select(options.slice, entry.tensor.shape());
  if (!as_json && !options.all) show::elide(selection);
  Nesting nesting(words_of(entry.tensor, selection, as_json, job));
  std::erase_if(selection, [](const Axis& axis) { return axis.dropped; });
  if (!as_json) {
    const std::string text(trimmed(nesting.text(selection)));
    // As in NumPy, a scalar is not padded, and prints as `3.0` where an array has `3.`
    return text + (text.ends_with('.') ? "0\n" : "\n");
  }

  Shape shape;
  for (const Axis& axis : selection) shape.push_back(axis.count);
  JsonWriter json(1);
  json.begin_object().key("name").string(entry.name);
  json.key("dtype")
      .string(name_of(entry.tensor.dtype()))
      .key("shape")
      .integers(shape)
      .key("values");
  if (element_count(shape) == 0) selection = {Axis()};
  nesting.write(json, selection);
  return json.end().finish();
}

std::vector<OtherValue> other_values(const Traits& traits) {
  std::vector<OtherValue> values;
  if (traits.extras) values = traits.extras->values();
  for (const auto& [key, text] : traits.metadata) {
    values.push_back({key, JsonWriter(0).string(text).finish()});
  }
  return values;
}

Error unknown_name(const Checkpoint& checkpoint, const std::string& name) {
  Nearest nearest(name);
  for (const OtherValue& value : other_values(checkpoint.traits())) nearest.consider(value.name);
  return not_found("there is no tensor or other value {}", in_quotes(name))
      .with_hint(nearest.names().empty() ? "" : "Other values: " + some_of(nearest.names()))
      .with_hint(hint_for_name(checkpoint, name));
}

std::string render_others(const Checkpoint& checkpoint, const std::string& name,
                          Rendering rendering) {
  std::vector<OtherValue> values = other_values(checkpoint.traits());
  std::erase_if(values, [&](const OtherValue& value) {
    return !name.empty() && value.name != name &&
           !below(value.name, name, checkpoint.traits().separator);
  });
  if (values.empty() && !name.empty()) throw unknown_name(checkpoint, name);
  const bool single = values.size() == 1 && values[0].name == name;
  if (rendering == Rendering::json) {
    JsonWriter json;
    json.begin_object().key("name").string(name).key("values");
    if (single) return json.literal(values[0].json).end().finish();
    json.begin_object();
    for (const OtherValue& value : values) json.key(value.name).literal(value.json);
    return json.end().end().finish();
  }
  if (single) return printable(values[0].json) + "\n";
  if (values.empty()) return "It holds nothing but tensors. Give the name of one.\n";
  Columns columns({{}, {}});
  for (const OtherValue& value : values)
    columns.add({printable(value.name), printable(value.json)});
  return columns.render(rendering == Rendering::colored_text);
}

}  // namespace

std::string render_values(const Checkpoint& checkpoint, const std::string& name,
                          Rendering rendering, const ShowOptions& options, const JobOptions& job) {
  return within_file(checkpoint.traits().path, [&] {
    if (const Entry* entry = checkpoint.find(name)) {
      require_values(checkpoint, *entry);
      return within_tensor(name, [&] { return render_tensor(*entry, rendering, options, job); });
    }
    std::string text = render_others(checkpoint, name, rendering);
    if (!options.slice.empty()) throw invalid_argument("only a tensor can be sliced");
    return text;
  });
}

}  // namespace tensorgraft
