// torch.export's archives: JSON says where each tensor lies in a record of raw bytes.

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <tuple>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/extras.h"
#include "codec/json.h"
#include "codec/zip.h"
#include "formats/embedded.h"
#include "formats/torch/oversized.h"
#include "formats/torch/torch.h"
#include "formats/torch/tree.h"
#include "tensor/kinds.h"

namespace tensorgraft::torch {
namespace {

constexpr std::string_view format_record = "archive_format";
/// Up to torch 2.7 these were torch.save files, whatever their names say.
constexpr auto oldest_records =
    std::to_array<std::string_view>({"serialized_state_dict.pt", "serialized_state_dict.json",
                                     "serialized_constants.pt", "serialized_constants.json"});

/// The numbers are those of ScalarType in torch.export's schema.
DType dtype_of_scalar_type(std::int64_t number) {
  using enum DType;
  constexpr std::array from_1{uint8,   int8,      int16,     int32,      int64,   float16, float32,
                              float64, complex32, complex64, complex128, boolean, bfloat16};
  constexpr std::array from_28{uint16,          float8_e4m3fn,  float8_e5m2, float8_e4m3fnuz,
                               float8_e5m2fnuz, float8_e8m0fnu, uint32,      uint64};
  if (number >= 1 && number <= std::ssize(from_1)) return from_1.at(number - 1);
  return number >= 28 && number < 28 + std::ssize(from_28) ? from_28.at(number - 28) : unknown;
}

Shape integers_in(const Json& symbolic) {
  Shape integers;
  for (const Json& item : symbolic.array()) integers.push_back(item.at("as_int").integer());
  return integers;
}

class Package {
 public:
  Package(const SourcePtr& file, Damage& damage)
      : file_(file), zip_({file, 0, file->size()}, damage), damage_(damage) {
    for (const zip::Member& member : zip_.members()) {
      // Checks the header of each member but the weights: a damaged name must not hide a config.
      if (!last_segment(member.name, '/').starts_with("weight_")) zip_.extent(member);
      members_.emplace(member.name, &member);
      if (last_segment(member.name, '/') == "byteorder") big_endian_ = zip_.read(member) == "big";
    }
  }

  /// The weights of each model and then the constants, which include the buffers that are not
  /// persistent. The models' names lead only if there are several.
  void read() {
    const auto models = std::ranges::count_if(zip_.members(), [](const zip::Member& member) {
      return model_of(member.name, "weights").has_value();
    });
    for (const std::string_view kind : {"weights", "constants"}) {
      for (const zip::Member& member : zip_.members()) {
        const std::optional<std::string_view> model = model_of(member.name, kind);
        if (!model) continue;
        const std::string_view prefix = models > 1 ? *model : "";
        member.name.ends_with(".pt") ? add_saved(member, prefix) : add_listed(member, prefix);
      }
    }
    for (const zip::Member& member : zip_.members()) {
      if (is_among(last_segment(member.name, '/'), oldest_records)) add_saved(member, "");
    }
  }

  std::vector<Entry> entries;
  std::vector<std::string> other_values;

 private:
  /// For data/KIND/MODEL_KIND_config.json, and for torch 2.8's data/KIND/MODEL.pt.
  static std::optional<std::string_view> model_of(std::string_view record, std::string_view kind) {
    if (!parent_of(record, '/').ends_with(formatted("data/{}", kind))) return std::nullopt;
    const std::string_view name = last_segment(record, '/');
    for (const std::string& suffix : {formatted("_{}_config.json", kind), std::string(".pt")}) {
      if (name.ends_with(suffix)) return name.substr(0, name.size() - suffix.size());
    }
    return std::nullopt;
  }

  void add_listed(const zip::Member& config, std::string_view prefix) {
    const Json root = Json::parse(zip_.read(config));
    for (const Json& item : root.at("config").object()) {
      const std::string name = child_of(prefix, item.key(), separator);
      damage_.attempt(file_->name(), name, [&] {
        const std::string record =
            child_of(parent_of(config.name, '/'), item.at("path_name").string(), '/');
        const auto member = members_.find(record);
        if (member == members_.end())
          throw data_loss("its record {} is missing from the file", in_quotes(record));
        if (item.find("tensor_meta") == nullptr) {
          other_values.push_back(name);
        } else if (item.at("use_pickle").boolean()) {
          add_saved(*member->second, name);
        } else {
          add_view(*member->second, item.at("tensor_meta"), name);
        }
      });
    }
  }

  /// Adds the tensors of a record that is a whole torch.save file.
  void add_saved(const zip::Member& member, std::string_view prefix) {
    if (member.size == 0) return;
    // Two names could otherwise make one record be parsed any number of times.
    if (!parsed_.insert(&member).second) throw data_loss("its record belongs to another tensor");
    std::vector<Entry> saved;
    const ObjectTree tree({zip_.open(member), 0, member.size}, saved, damage_);
    for (Entry& entry : saved) {
      const bool is_bare = tree.places.front().tensor && !prefix.empty();
      entry.name = is_bare ? std::string(prefix) : child_of(prefix, entry.name, separator);
      entry.origin = entry.name;
    }
    append_entries(std::move(saved), entries);
  }

  void add_view(const zip::Member& member, const Json& meta, const std::string& name) {
    const DType dtype = dtype_of_scalar_type(meta.at("dtype").integer());
    const Shape shape = integers_in(meta.at("sizes"));
    const Layout layout{meta.at("storage_offset").at("as_int").integer(),
                        integers_in(meta.at("strides")), big_endian_};
    if (layout.strides.size() != shape.size()) {
      throw data_loss("strides {} do not go with shape {}", to_string(layout.strides),
                      to_string(shape));
    }
    ExtentPtr& storage = storages_[&member];
    if (!storage) {
      Extent extent = zip_.deferred_extent(member);
      extent.tensor = name;
      storage = std::make_shared<const Extent>(std::move(extent));
    }
    // A model that was exported with fake tensors has empty records.
    const Tensor spec = Tensor::spec(dtype, shape);
    Entry entry{.name = name, .tensor = spec, .origin = name};
    if (dtype == DType::unknown) {
      entry.tensor =
          raw_bytes(layout.strides == dense_strides(shape, 1) ? shape : Shape{0}, storage);
    } else if (member.size > 0 || spec.elements() == 0) {
      entry.tensor = stored(dtype, shape, storage, layout);
    }
    const auto [view, is_new] =
        views_.try_emplace({&member, dtype, layout.offset, shape, layout.strides}, entries.size());
    if (!is_new && member.size > 0 && spec.elements() > 0) {
      Entry& first = entries[view->second];
      entry.tie = first.tie = view->second + 1;
      entry.tensor = first.tensor;
    }
    entries.push_back(std::move(entry));
  }

  SourcePtr file_;
  zip::Reader zip_;
  Damage& damage_;
  bool big_endian_ = false;
  std::map<std::string_view, const zip::Member*> members_;
  std::set<const zip::Member*> parsed_;
  std::map<const zip::Member*, ExtentPtr> storages_;
  /// The first entry of each distinct tensor.
  std::map<std::tuple<const zip::Member*, DType, std::int64_t, Shape, Shape>, std::size_t> views_;
};

std::optional<Path> locate_package(const Candidate& candidate) {
  // The mark comes late, so a truncated file has only the name of its first record.
  const bool is_package =
      parent_of(zip::first_member_name(candidate.head), '/').ends_with("/data/weights") ||
      has_zip_member(candidate, std::array{format_record, oldest_records[0], oldest_records[1]});
  return is_package ? std::optional(candidate.path) : std::nullopt;
}

Contents open_package(const Candidate& located, Damage& damage) {
  Package package(located.file, damage);
  package.read();
  if (package.entries.empty()) {
    throw data_loss(
        "the .pt2 archive lists no weights. If AOTInductor made it, they are compiled into its "
        "code; give the file of torch.export.save()");
  }
  bound(package.entries, located.file->size());
  package.other_values.emplace_back("the exported graph");
  return {std::move(package.entries),
          {.format = "pt2",
           .description = "torch.export archive",
           .path = located.path.text(),
           .extras = std::make_shared<UnreadValues>(std::move(package.other_values))}};
}

}  // namespace

FormatReader pt2_reader() {
  return {.locate = locate_package, .open = open_package, .precedence = Precedence::second};
}

}  // namespace tensorgraft::torch
