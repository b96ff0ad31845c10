#include "formats/spec/spec.h"

#include <map>

#include "base/errors.h"
#include "base/text.h"
#include "checkpoint/naming.h"
#include "checkpoint/settings.h"
#include "codec/json.h"
#include "tensor/kinds.h"

namespace tensorgraft::spec {
namespace {

std::string string_or_empty(const Json& object, std::string_view key) {
  const Json* member = object.find(key);
  return member != nullptr ? member->string() : "";
}

std::vector<Partition> parse_partitions(const Json& list, const Tensor& tensor) {
  std::vector<Partition> partitions;
  std::vector<Piece> pieces;
  for (const Json& item : list.array()) {
    Partition partition{{item.at("start").integers(), item.at("shape").integers()}};
    if (const Json* axes = item.find("whole_axes")) {
      for (const std::int64_t axis : axes->integers()) {
        if (axis < 0 || axis >= std::ssize(tensor.shape()) ||
            axis >= std::ssize(partition.box.size) ||
            partition.box.size[axis] != tensor.shape()[axis]) {
          throw data_loss("a partition does not span axis {}", axis);
        }
        partition.whole_axes |= std::uint64_t{1} << axis;
      }
    }
    pieces.push_back({partition.box.start, Tensor::spec(tensor.dtype(), partition.box.size)});
    partitions.push_back(std::move(partition));
  }
  // Only for its check that the parts cover the shape.
  if (!pieces.empty()) mosaic(tensor.dtype(), tensor.shape(), std::move(pieces));
  return partitions;
}

class SpecReader {
 public:
  void add(const Json& item) {
    const std::size_t position = items_++;
    if (item.find("name") == nullptr) throw data_loss("tensors[{}] has no 'name'", position);
    const std::string& name = item.at("name").string();
    within_tensor(name, [&] {
      Entry entry{.name = name,
                  .tensor = Tensor::spec(parse_dtype(item.at("dtype").string()),
                                         item.at("shape").integers()),
                  .origin = name};
      if (const Json* list = item.find("partitions")) {
        entry.partitions = parse_partitions(*list, entry.tensor);
      }
      if (const Json* tie = item.find("tie")) entry.tie = tie_number(*tie, entry.tensor);
      if (item.find("role") != nullptr) stated_.emplace_back(entries_.size(), item);
      entries_.push_back(std::move(entry));
      if (const Json* names = item.find("implied_names")) add_implied(*names);
    });
  }

  Contents finish() {
    const auto amend = [stated = std::move(stated_)](std::span<Entry> entries) {
      for (const auto& [index, facts] : stated) facts.apply_to(entries[index]);
    };
    return {std::move(entries_), {}, {amend}};
  }

 private:
  std::uint32_t tie_number(const Json& tie, const Tensor& tensor) {
    const auto number = static_cast<std::uint32_t>(ties_.size() + 1);
    const auto& [known, first] = ties_.try_emplace(tie.string(), number, tensor).first->second;
    if (first.dtype() != tensor.dtype() || first.shape() != tensor.shape()) {
      throw data_loss("it is tied to a tensor of another dtype or shape");
    }
    return known;
  }

  void add_implied(const Json& names) {
    Entry alias = entries_.back();
    alias.implied = true;
    alias.partitions.clear();
    for (const Json& name : names.array()) {
      alias.origin = alias.name = name.string();
      entries_.push_back(alias);
    }
  }

  std::size_t items_ = 0;
  std::vector<Entry> entries_;
  std::vector<std::pair<std::size_t, StatedFacts>> stated_;
  std::map<std::string, std::pair<std::uint32_t, Tensor>> ties_;
};

std::optional<Path> locate(const Candidate& candidate) {
  if (!starts_json_object(candidate.head)) return std::nullopt;
  return candidate.path;
}

Contents open(const Candidate& located, Damage& /*damage*/) {
  SpecReader spec;
  const Json root =
      Json::read_file(*located.file, [&](const Json& value, const Json& parent, std::size_t depth) {
        const bool is_tensor =
            depth == 2 && parent.key() == "tensors" && parent.type() == Json::Type::array;
        if (is_tensor) spec.add(value);
        return is_tensor;
      });
  const Json* tensors = root.find("tensors");
  if (tensors == nullptr || tensors->type() != Json::Type::array) {
    throw data_loss("this JSON is no checkpoint, and no spec either: it has no list of 'tensors'");
  }
  if (const Json* stated = root.find("version");
      stated != nullptr && stated->integer() > spec_version) {
    throw unimplemented("the spec has version {}; upgrade tensorgraft to read it",
                        stated->integer());
  }
  Contents contents = spec.finish();
  const std::string separator = string_or_empty(root, "separator");
  Traits& traits = contents.traits;
  traits = {.format = string_or_empty(root, "format"),
            .description = "spec",
            .path = located.path.text(),
            .separator = separator.size() == 1 ? separator[0] : separator_in(contents.entries)};
  if (const Json* metadata = root.find("metadata")) {
    for (const Json& item : metadata->object()) traits.metadata[item.key()] = item.string();
  }
  if (const Json* settings = root.find("settings")) traits.settings = settings_in(*settings);
  return contents;
}

}  // namespace

FormatReader reader() { return {locate, open, false}; }

}  // namespace tensorgraft::spec
