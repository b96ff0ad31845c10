#include <algorithm>
#include <array>
#include <unordered_map>

#include "base/errors.h"
#include "base/text.h"
#include "codec/json_reader.h"
#include "formats/embedded.h"
#include "formats/safetensors/safetensors.h"
#include "io/framed_source.h"
#include "tensor/index_memory.h"

namespace tensorgraft::safetensors {
namespace {

constexpr std::uint64_t length_bytes = 8;
/// `"":{"dtype":"U8","shape":[],"data_offsets":[0,1]},`
constexpr std::uint64_t shortest_entry_bytes = 50;

struct DataRange {
  std::uint64_t begin;
  std::uint64_t end;
  std::size_t entry;

  auto operator<=>(const DataRange&) const = default;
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
  /// Reads the header whose length is at byte `start`.
  Header(SourcePtr file, std::uint64_t start) : file_(std::move(file)) {
    const auto length = load<std::uint64_t>(file_->read_string(start, length_bytes).data());
    const std::uint64_t text_start = start + length_bytes;
    file_->require(text_start, length);
    if (length > header_limit) {
      throw limit_exceeded("the header has {} bytes; safetensors allows {}", length, header_limit);
    }
    require_room_in_memory(*file_, length);
    data_start_ = data_end_ = text_start + length;
    const Buffer text = allocate_buffer(length + json_padding);
    file_->read(text_start, {text.get(), length});
    std::fill_n(text.get() + length, json_padding, std::byte{0});
    reserve_large(entries_, length / shortest_entry_bytes);
    reserve_large(places_, length / shortest_entry_bytes);
    const std::span characters(reinterpret_cast<char*>(text.get()), length);
    if (const auto error = read_json(characters, JsonSyntax::strict, *this)) {
      throw data_loss("the header's JSON is invalid at byte {}. {}", text_start + error->offset,
                      error->cause);
    }
  }

  std::uint64_t data_start() const { return data_start_; }
  /// The bytes after the last tensor.
  std::uint64_t surplus() const { return file_->size() - std::min(data_end_, file_->size()); }

  Error surplus_error() const {
    return data_loss("the file is damaged: it is {} longer than its tensors",
                     counted(surplus(), "byte"))
        .in_file(file_->name());
  }

  /// In the order of their data, which may have no gaps.
  std::vector<Entry> finish(Damage& damage) {
    const bool in_order = std::ranges::is_sorted(places_);
    if (!in_order) std::ranges::sort(places_);
    std::uint64_t end = data_start_;
    for (const DataRange& place : places_) {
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
    if (in_order) return std::move(entries_);
    std::vector<Entry> ordered;
    reserve_large(ordered, entries_.size());
    for (const DataRange& place : places_) ordered.push_back(std::move(entries_[place.entry]));
    return ordered;
  }

  std::map<std::string, std::string> metadata;
  std::string unknown_dtype;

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
      dtype_ = known != stored_dtypes().end() ? &*known : nullptr;
      if (dtype_ == nullptr) unknown_dtype = *dtype_name;
    }
    if (offsets_.size() != 2 || offsets_[0] < 0 || offsets_[1] < offsets_[0]) {
      throw data_loss("the header is damaged: its offsets are {}", to_string(offsets_));
    }
    const DataRange place{data_start_ + offsets_[0], data_start_ + offsets_[1], entries_.size()};
    const std::uint64_t size = place.end - place.begin;
    SharedText origin = memory_.name(name);
    ExtentPtr extent = memory_.extent({{file_, place.begin, size}, origin});
    Tensor tensor = dtype_ != nullptr ? memory_.stored(dtype_->dtype, shape_, std::move(extent))
                                      : raw_bytes(shape_, std::move(extent));
    if (tensor.bytes() != size) {
      throw data_loss("the header is damaged: {} {} takes {} bytes, not {}", *dtype_name,
                      to_string(tensor.shape()), tensor.bytes(), size);
    }
    places_.push_back(place);
    data_end_ = std::max(data_end_, place.end);
    entries_.emplace_back(std::string(name), std::move(tensor)).origin = std::move(origin);
  }

  SourcePtr file_;
  std::uint64_t data_start_ = 0;
  std::uint64_t data_end_ = 0;
  std::vector<Entry> entries_;
  std::vector<DataRange> places_;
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
bool is_header(std::string_view head) {
  return head.size() > length_bytes && load<std::uint64_t>(head.data()) >> 40 == 0 &&
         trimmed(head.substr(length_bytes)).starts_with('{');
}

std::optional<Path> locate(const Candidate& candidate) {
  return is_header(candidate.head) ? std::optional(candidate.path) : std::nullopt;
}

/// Whether a transfer in text mode has put a carriage return before every line feed.
bool has_converted_line_ends(const Source& file, const Header& header) {
  constexpr std::uint64_t telling_bytes = 1 << 20;
  const std::uint64_t size = file.size() - header.surplus() - header.data_start();
  const std::string data = file.read_string(header.data_start(), std::min(size, telling_bytes));
  std::size_t lines = 0;
  for (std::size_t at = 0; (at = data.find('\n', at + 1)) != std::string::npos; ++lines) {
    if (data[at - 1] != '\r') return false;
  }
  return lines > 0;
}

/// Records that the file is too long, and returns the byte at which its whole content starts. That
/// is not 0 when a download has started again at the end of what it had.
std::uint64_t start_despite_surplus(const Candidate& located, const Header& header,
                                    Damage& damage) {
  const Source& file = *located.file;
  const std::uint64_t surplus = header.surplus();
  Error error = header.surplus_error();
  const std::uint64_t compared = std::min<std::uint64_t>(header.data_start(), located.head.size());
  const bool starts_again = located.head.starts_with(file.read_string(surplus, compared));
  if (!starts_again && has_converted_line_ends(file, header)) {
    throw Error(error).with_hint(
        "It was copied as text, which has moved its values. Copy it again as binary");
  }
  damage.add(std::move(error));
  damage.note_all_names_known();
  return starts_again ? surplus : 0;
}

Contents open(const Candidate& located, Damage& damage) {
  damage.note_unchecked_values();
  std::optional<Header> header(std::in_place, located.file, 0);
  if (header->surplus() > 0) {
    if (const std::uint64_t start = start_despite_surplus(located, *header, damage); start > 0)
      header.emplace(located.file, start);
  }
  const auto record = header->metadata.extract(std::string(record_name));
  Contents contents{header->finish(damage),
                    {.format = std::string(format_name),
                     .description = "safetensors",
                     .path = located.path.text(),
                     .metadata = std::move(header->metadata)}};
  contents.unknown_dtype = header->unknown_dtype;
  take_ties(contents.traits.metadata, contents.entries);
  note_if_one_rank(located.path, contents);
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

namespace tensorgraft {

bool starts_safetensors(const Source& file, std::uint64_t offset) {
  constexpr std::uint64_t head_bytes = safetensors::length_bytes + 1;
  return fits(offset, head_bytes, file.size()) &&
         safetensors::is_header(file.read_string(offset, head_bytes));
}

std::vector<Entry> read_safetensors(const SourcePtr& file, std::uint64_t offset, Damage& damage) {
  damage.note_unchecked_values();
  safetensors::Header header(file, offset);
  if (header.surplus() > 0) damage.add(header.surplus_error());
  return header.finish(damage);
}

}  // namespace tensorgraft
