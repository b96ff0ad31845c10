#include "formats/torch/archive.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "base/box.h"
#include "base/errors.h"
#include "base/limits.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/record.h"
#include "codec/pickle_bytes.h"
#include "codec/zip.h"
#include "formats/torch/dtypes.h"

namespace tensorgraft::torch {
namespace {

using pickle::Value;

constexpr std::string_view pickle_name = "data.pkl";

/// A persistent id: ("storage", class, key, device, count), and in legacy files a window or None.
struct StorageId {
  explicit StorageId(Value persistent) : id(persistent[0]) {
    if (!id.is(pickle::Type::tuple) || id[0].text() != "storage") {
      throw data_loss("the pickle refers to something outside it that is no storage");
    }
  }

  DType dtype() const { return dtype_of_storage_class(id[1]); }
  std::string key() const { return id_text(id[2]); }
  std::int64_t count() const { return id[4].integer(); }
  std::int64_t offset() const {
    return id.items().size() > 5 && id[5].has_items() ? id[5][1].integer() : 0;
  }

  std::uint64_t bytes() const {
    check_shape(DType::complex128, {count()});
    return count() * info(dtype()).cell_bytes;
  }

  Value id;
};

/// Files get renamed, and re-zipped, so the top folder is wherever data.pkl is.
const zip::Member& find_pickle(const zip::Reader& reader) {
  const zip::Member* found = nullptr;
  for (const zip::Member& member : reader.members()) {
    if (!member.name.ends_with(pickle_name) || last_segment(member.name, '/') != pickle_name)
      continue;
    if (found == nullptr || member.name.size() < found->name.size()) found = &member;
  }
  if (found != nullptr) return *found;
  std::vector<std::string> names;
  for (const zip::Member& member : reader.members()) names.push_back(member.name);
  throw data_loss("this zip archive is no torch file: it holds {}", some_of(names));
}

Value parse_pickle(const zip::Reader& reader, const zip::Member& member, const std::string& file,
                   pickle::Document& document) {
  Cursor cursor(memory_range(file, reader.read(member)));
  return pickle::parse(cursor, document);
}

using StorageSizes = std::unordered_map<std::string, std::uint64_t>;

StorageSizes storage_sizes(const pickle::Document& document) {
  StorageSizes sizes;
  for (const Value persistent : document.persistent()) {
    const StorageId id(persistent);
    sizes.emplace(id.key(), id.bytes());
  }
  return sizes;
}

/// torch.save puts the pickle first, and that tells where each storage ends. So an archive without
/// its directory is listed without reading its data.
zip::Reader::SizeOf sizes_from_pickle(const std::string& file) {
  return [file, sizes = std::optional<StorageSizes>()](
             const zip::Reader& reader,
             const std::string& name) mutable -> std::optional<std::uint64_t> {
    if (reader.members().empty() || !parent_of(name, '/').ends_with("/data")) return std::nullopt;
    const zip::Member& first = reader.members().front();
    if (!sizes && last_segment(first.name, '/') == pickle_name) {
      pickle::Document document;
      parse_pickle(reader, first, file, document);
      sizes = storage_sizes(document);
    }
    const std::string key(last_segment(name, '/'));
    return sizes && sizes->contains(key) ? std::optional(sizes->at(key)) : std::nullopt;
  };
}

/// At least how long the file would be with all of its storages.
std::uint64_t least_size(const Archive& archive) {
  std::uint64_t end = 0;
  for (const auto& extent : archive.extents) {
    if (!extent->decoder) end = std::max(end, extent->range.offset + extent->range.size);
  }
  for (const auto& [key, size] : storage_sizes(archive.document)) {
    if (!archive.keys.find(key)) end += size;
  }
  return end;
}

void read_zip(const SourceRange& range, Archive& archive, Damage& damage) {
  const zip::Reader reader(range, damage, sizes_from_pickle(archive.file));
  const zip::Member& main = find_pickle(reader);
  const std::string folder = main.name.substr(0, main.name.size() - pickle_name.size());
  std::uint64_t code_bytes = 0;
  ChunkPool<Extent> extents;
  archive.keys = StringTable(reader.members().size());
  archive.extents.reserve(reader.members().size());
  for (const zip::Member& member : reader.members()) {
    // Checks the header of every other member now: a damaged name must not hide one that matters.
    const bool is_storage = parent_of(member.name, '/').ends_with("/data");
    Extent extent = is_storage ? reader.deferred_extent(member) : reader.extent(member);
    if (!member.name.starts_with(folder)) continue;
    std::string name = member.name.substr(folder.size());
    if (name.starts_with("data/")) {
      if (archive.keys.add(std::string_view(name).substr(5)).second) {
        archive.extents.push_back(extents.make(std::move(extent)));
      }
    } else if (name == "byteorder") {
      archive.big_endian = reader.read(member) == "big";
    } else if (name == record_name) {
      archive.record = reader.read(member);
    } else if (name.starts_with("code/") && name.ends_with(".py")) {
      code_bytes += member.size;
      if (code_bytes > limits::inflation(std::min(range.size, range.source->outermost().size()))) {
        throw limit_exceeded("its TorchScript code inflates to far more than the file holds");
      }
      std::ranges::replace(name, '/', '.');
      archive.code.emplace(name.substr(5, name.size() - 8), reader.read(member));
    }
    archive.is_torchscript |= name == "constants.pkl";
    archive.has_constants |= name.starts_with("constants/");
  }
  archive.root = parse_pickle(reader, main, archive.file, archive.document);
}

/// Five pickles, and then each storage as its count of elements and its bytes.
void read_legacy(const SourceRange& range, Archive& archive, Damage& damage) {
  damage.note_unchecked_values();
  archive.is_legacy = true;
  Cursor cursor(range);
  // The magic number, the version and facts of the machine, which torch ignores too.
  for (int i = 0; i < 3; ++i) pickle::parse(cursor, archive.document);
  archive.root = pickle::parse(cursor, archive.document);
  std::unordered_map<std::string, StorageId> ids;
  for (const Value persistent : archive.document.persistent()) {
    const StorageId id(persistent);
    ids.emplace(id.key(), id);
  }
  const Value keys = pickle::parse(cursor, archive.document);
  std::uint64_t offset = cursor.position();
  for (const Value key : keys.items()) {
    const auto id = ids.find(std::string(key.text()));
    if (id == ids.end()) throw data_loss("the file lists a storage that nothing refers to");
    // Truncation is reported later, when there is a tensor to name.
    if (fits(offset, 8, range.source->size()) &&
        range.source->read_string(offset, 8) != encoded(id->second.count())) {
      throw data_loss("the file is damaged: a storage is not of the size that its tensors say")
          .at_offset(offset);
    }
    const SourceRange data{range.source, offset + 8, id->second.bytes()};
    if (archive.keys.add(key.text()).second) {
      archive.extents.push_back(std::make_shared<Extent>(Extent{data, {}}));
    }
    offset = std::min(data.offset + data.size, limits::tensor_bytes);
  }
}

}  // namespace

bool starts_like_legacy_stream(std::string_view head) {
  // The number 0x1950a86a20f9469cfc6c, in binary after a few opcodes, or as text.
  return contains(head.substr(0, 24), "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19") ||
         head.starts_with("L119547037146038801333356");
}

bool is_torch_zip(const Candidate& file) {
  if (last_segment(zip::first_member_name(file.head), '/') == pickle_name) return true;
  // Files get re-zipped in any order. Another archive may hold a data.pkl too, but no version.
  return has_zip_member(file, std::array{pickle_name}) &&
         has_zip_member(file, std::to_array<std::string_view>({"version", ".data/version"}));
}

bool has_zip_member(const Candidate& file, std::span<const std::string_view> names) {
  if (!zip::starts_like_zip(file.head)) return false;
  Damage ignored;
  const zip::Reader reader({file.file, 0, file.file->size()}, ignored);
  return std::ranges::any_of(reader.members(), [&](const zip::Member& member) {
    return std::ranges::any_of(names, [&](std::string_view name) {
      return member.name == name || member.name.ends_with(formatted("/{}", name));
    });
  });
}

Archive::Archive(const SourceRange& pickles)
    : file(pickles.source->name()), source(pickles.source), is_plain_pickle(true) {
  Cursor cursor(pickles);
  std::vector<Value> roots{pickle::parse_in_place(cursor, document)};
  // Theano's users dump one array after another. Python ignores any other bytes that follow.
  while (pickle::starts_like_pickle(
      source->read_string(cursor.position(), std::min<std::uint64_t>(cursor.remaining(), 64)))) {
    roots.push_back(pickle::parse_in_place(cursor, document));
  }
  trailing_bytes = cursor.remaining();
  root = roots.size() == 1 ? roots.front() : document.node(pickle::Type::list, roots);
  if (!document.persistent().empty()) {
    throw unimplemented(
        "the pickle refers to data outside it, as the data.pkl of an unpacked torch file does. "
        "Give the file that it came from");
  }
}

Archive::Archive(const SourceRange& range, Damage& damage)
    : file(range.source->name()), source(range.source) {
  const std::size_t known = damage.errors().size();
  const bool is_zip =
      zip::starts_like_zip(Cursor(range).take(std::min<std::uint64_t>(range.size, 4)));
  is_zip ? read_zip(range, *this, damage) : read_legacy(range, *this, damage);
  if (is_legacy || damage.errors().size() > known) {
    damage.expect_size(*range.source, least_size(*this));
  }
}

/// pickle.dump() saves a storage as the bytes of a legacy stream that holds nothing else.
Storage Archive::pickled_storage(Value call) const {
  if (const auto known = pickled_storages_.find(call.identity()); known != pickled_storages_.end())
    return known->second;
  constexpr std::uint64_t most_header_bytes = 1024;
  const pickle::Payload payload(call[pickle::arguments][0], source);
  const std::string bytes = payload.head(most_header_bytes);
  const auto malformed = [] { return data_loss("the pickle is damaged: a storage is malformed"); };
  if (zip::starts_like_zip(bytes)) throw malformed();
  Damage beyond_head;
  const Archive stream(memory_range(file, bytes), beyond_head);
  if (stream.extents.size() != 1 || !stream.root.is(pickle::Type::persistent)) throw malformed();
  const SourceRange& data = stream.extents.front()->range;
  return pickled_storages_[call.identity()] = {
             StorageId(stream.root).dtype(),
             std::make_shared<Extent>(payload.extent(data.offset, data.size)), 0, "cpu"};
}

Storage Archive::storage(Value persistent) const {
  if (is_plain_pickle && persistent.is(pickle::Type::object) &&
      persistent.name() == "_load_from_bytes")
    return pickled_storage(persistent);
  if (!persistent.is(pickle::Type::persistent)) throw data_loss("the pickle gives it no storage");
  const StorageId id(persistent);
  const std::string key = id.key();
  // torch numbers the storages in the order in which it writes them, which spares the search.
  std::optional<std::size_t> number = parse_unsigned(key);
  if (!number || *number >= keys.size() || keys[*number] != key) number = keys.find(key);
  if (!number) throw data_loss("its storage {} is missing from the file", in_quotes(key));
  const std::shared_ptr<Extent>& extent = extents[*number];
  const SourceRange& range = extent->range;
  if (range.size != id.bytes()) {
    throw data_loss("its storage has {}, and should have {}", counted(range.size, "byte"),
                    id.bytes());
  }
  if (!extent->decoder) range.source->require(range.offset, range.size);
  return {id.dtype(), extent, id.offset(), id.id[3].text()};
}

}  // namespace tensorgraft::torch
