#include <algorithm>
#include <array>
#include <unordered_map>

#include "base/errors.h"
#include "base/text.h"
#include "codec/json_reader.h"
#include "formats/safetensors/safetensors.h"
#include "tensor/index_memory.h"

namespace tensorgraft::safetensors {
namespace {

constexpr std::uint64_t length_bytes = 8;
/// `"":{"dtype":"U8","shape":[],"data_offsets":[0,1]},`
constexpr std::uint64_t shortest_entry_bytes = 50;

struct Placed {
  std::uint64_t begin;
  std::uint64_t end;
  std::size_t entry;

  auto operator<=>(const Placed&) const = default;
};

/// What has been read so far of one member of the header: a tensor, or the metadata.
struct HeaderMember {
  std::string_view name;
  bool is_metadata = false;
  std::optional<std::string_view> dtype = {};
  bool has_shape = false;
  bool has_offsets = false;
  /// The shape or the offsets, while their items are being read.
  Shape* list = nullptr;
};

class Header final : private JsonVisitor {
 public:
  Header(SourcePtr file, std::uint64_t data_start)
      : file_(std::move(file)), data_start_(data_start) {}

  void read() {
    const std::size_t length = data_start_ - length_bytes;
    const Buffer text = allocate_buffer(length + json_padding);
    file_->read(length_bytes, {text.get(), length});
    std::fill_n(text.get() + length, json_padding, std::byte{0});
    reserve_large(entries_, length / shortest_entry_bytes);
    reserve_large(places_, length / shortest_entry_bytes);
    const std::span characters(reinterpret_cast<char*>(text.get()), length);
    if (const auto error = read_json(characters, JsonSyntax::strict, *this)) {
      throw data_loss("the header's JSON is invalid at byte {}. {}", length_bytes + error->offset,
                      error->cause);
    }
  }

  /// In the order of their data, which they must cover exactly.
  std::vector<Entry> finish(Damage& damage) {
    const bool in_order = std::ranges::is_sorted(places_);
    if (!in_order) std::ranges::sort(places_);
    std::uint64_t end = data_start_;
    for (const Placed& place : places_) {
      within_tensor(entries_[place.entry].name, [&] {
        if (place.begin != end) {
          throw data_loss("the header is damaged: the data should start at byte {}, not {}", end,
                          place.begin);
        }
      });
      if (place.end > file_->size()) {
        damage.require({file_, place.begin, place.end - place.begin}, entries_[place.entry].name);
      }
      end = place.end;
    }
    // Bytes too many may lie anywhere, and so have moved every tensor: nothing can be rescued.
    if (end < file_->size()) {
      throw data_loss("the file is damaged: no tensor accounts for its last {}",
                      counted(file_->size() - end, "byte"));
    }
    if (in_order) return std::move(entries_);
    std::vector<Entry> ordered;
    reserve_large(ordered, entries_.size());
    for (const Placed& place : places_) ordered.push_back(std::move(entries_[place.entry]));
    return ordered;
  }

  std::map<std::string, std::string> metadata;

 private:
  /// The header is {NAME: {"dtype": ..., "shape": [...], "data_offsets": [...]}, ...}.
  void visit(const JsonToken& token) override {
    if (token.depth == 1) member_ = {.name = token.key, .is_metadata = token.key == metadata_key};
    if (member_.is_metadata) return visit_metadata(token);
    within_tensor(member_.name, [&] { visit_tensor(token); });
  }

  void close(int depth) override {
    if (depth == 1 && !member_.is_metadata) within_tensor(member_.name, [&] { add(member_.name); });
    if (depth == 2) member_.list = nullptr;
  }

  void visit_metadata(const JsonToken& token) {
    if (token.depth == 1) {
      metadata.clear();
      if (token.type != JsonType::null) token.expect(JsonType::object);
    } else {
      metadata[std::string(token.key)] = token.expect(JsonType::string).text;
    }
  }

  void visit_tensor(const JsonToken& token) {
    if (member_.list != nullptr) {
      if (token.type != JsonType::integer) {
        throw data_loss("'{}' should hold only integers",
                        member_.list == &shape_ ? "shape" : "data_offsets");
      }
      member_.list->push_back(token.integer);
    } else if (token.depth < 2) {
      token.expect(JsonType::object);
    } else if (token.depth > 2) {
      return;  // Within a field that the format does not define.
    } else if (token.key == "dtype") {
      member_.dtype = token.expect(JsonType::string).text;
    } else if (token.key == "shape") {
      member_.has_shape = true;
      start_list(token, shape_);
    } else if (token.key == "data_offsets") {
      member_.has_offsets = true;
      start_list(token, offsets_);
    }
  }

  void start_list(const JsonToken& token, Shape& list) {
    token.expect(JsonType::array);
    list.clear();
    member_.list = &list;
  }

  void add(std::string_view name) {
    const std::optional<std::string_view> dtype_name = member_.dtype;
    if (!dtype_name) throw data_loss("'dtype' is missing");
    if (!member_.has_shape) throw data_loss("'shape' is missing");
    if (!member_.has_offsets) throw data_loss("'data_offsets' is missing");
    if (dtype_ == nullptr || dtype_->name != *dtype_name) {
      const auto known = std::ranges::find(stored_dtypes(), *dtype_name, &StoredDType::name);
      if (known == stored_dtypes().end())
        throw unimplemented("unknown dtype {}", in_quotes(*dtype_name));
      dtype_ = &*known;
    }
    if (offsets_.size() != 2 || offsets_[0] < 0 || offsets_[1] < offsets_[0]) {
      throw data_loss("the header is damaged: its offsets are {}", to_string(offsets_));
    }
    const Placed place{data_start_ + offsets_[0], data_start_ + offsets_[1], entries_.size()};
    const std::uint64_t size = place.end - place.begin;
    SharedText origin = memory_.name(name);
    Tensor tensor =
        memory_.stored(dtype_->dtype, shape_, memory_.extent({{file_, place.begin, size}, origin}));
    if (tensor.bytes() != size) {
      throw data_loss("the header is damaged: {} {} takes {} bytes, not {}", *dtype_name,
                      to_string(tensor.shape()), tensor.bytes(), size);
    }
    places_.push_back(place);
    entries_.emplace_back(std::string(name), std::move(tensor)).origin = std::move(origin);
  }

  SourcePtr file_;
  std::uint64_t data_start_;
  std::vector<Entry> entries_;
  std::vector<Placed> places_;
  IndexMemory memory_;
  HeaderMember member_;
  /// That of the last tensor, which the next is likely to share.
  const StoredDType* dtype_ = nullptr;
  // These belong to `member_`, and are reused so that a tensor costs no allocation.
  Shape shape_;
  Shape offsets_;
};

/// save_model records a tied name that it leaves out as `"left.out": "kept.name"`.
void take_ties(std::map<std::string, std::string>& metadata, std::vector<Entry>& entries) {
  if (metadata.size() == metadata.count("format")) return;
  // By name, for those that the metadata mentions: the stored tensor.
  std::unordered_map<std::string, std::optional<std::size_t>> stored;
  for (const auto& [name, kept_name] : metadata) stored.insert({{name, {}}, {kept_name, {}}});
  for (std::size_t i = 0; i < entries.size(); ++i) {
    if (const auto found = stored.find(entries[i].name); found != stored.end()) found->second = i;
  }
  std::erase_if(metadata, [&](const auto& item) {
    const auto& [name, kept_name] = item;
    const std::optional<std::size_t> kept = stored.at(kept_name);
    if (name == "format" || !kept || stored.at(name)) return false;
    entries[*kept].tie = static_cast<std::uint32_t>(*kept + 1);
    Entry alias = entries[*kept];
    alias.origin = alias.name = name;
    alias.implied = true;
    entries.push_back(std::move(alias));
    return true;
  });
}

/// The format has no magic number: a length far below 2^40, and then an object.
std::optional<Path> locate(const Candidate& candidate) {
  const std::string_view head = candidate.head;
  if (head.size() <= length_bytes || load<std::uint64_t>(head.data()) >> 40 != 0 ||
      !trimmed(head.substr(length_bytes)).starts_with('{')) {
    return std::nullopt;
  }
  return candidate.path;
}

Contents open(const Candidate& located, Damage& damage) {
  damage.note_unchecked_values();
  const auto length = load<std::uint64_t>(located.head.data());
  located.file->require(length_bytes, length);
  if (length > header_limit) {
    throw limit_exceeded("the header has {} bytes; safetensors allows {}", length, header_limit);
  }
  Header header(located.file, length_bytes + length);
  header.read();
  const auto record = header.metadata.extract(std::string(record_name));
  Contents contents{header.finish(damage),
                    {.format = std::string(format_name),
                     .description = "safetensors",
                     .path = located.path.text(),
                     .metadata = std::move(header.metadata)}};
  take_ties(contents.traits.metadata, contents.entries);
  if (record) contents.add_record(record.mapped(), damage);
  return contents;
}

}  // namespace

std::span<const StoredDType> stored_dtypes() {
  static constexpr auto dtypes = std::to_array<StoredDType>({
      {"U64", DType::uint64},
      {"I64", DType::int64},
      {"F64", DType::float64},
      {"C64", DType::complex64},
      {"F32", DType::float32},
      {"U32", DType::uint32},
      {"I32", DType::int32},
      {"BF16", DType::bfloat16},
      {"F16", DType::float16},
      {"U16", DType::uint16},
      {"I16", DType::int16},
      {"F8_E5M2FNUZ", DType::float8_e5m2fnuz},
      {"F8_E4M3FNUZ", DType::float8_e4m3fnuz},
      {"F8_E8M0", DType::float8_e8m0fnu},
      {"F8_E4M3", DType::float8_e4m3fn},
      {"F8_E5M2", DType::float8_e5m2},
      {"I8", DType::int8},
      {"U8", DType::uint8},
      {"F6_E3M2", DType::float6_e3m2fn},
      {"F6_E2M3", DType::float6_e2m3fn},
      {"F4", DType::float4_e2m1fn},
      {"BOOL", DType::boolean},
  });
  return dtypes;
}

FormatReader reader() { return {locate, open}; }

}  // namespace tensorgraft::safetensors
