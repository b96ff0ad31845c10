// TensorStore's OCDBT: a manifest, and a B+tree whose nodes and large values lie in data files.
// Numbers are varints, and a table is stored column by column.

#include <map>
#include <set>
#include <vector>

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"
#include "codec/zstd.h"
#include "formats/orbax/key_value.h"
#include "io/cursor.h"
#include "kernels/crc.h"

namespace tensorgraft::orbax {
namespace {

constexpr std::string_view manifest_magic = "\x0c\xdb\x3a\x2a";
constexpr std::string_view node_magic = "\x0c\xdb\x20\xde";

/// The tree may take this much memory, and this many times its stored size besides. It compresses
/// far better than other indexes, since it holds nearly the same JSON for every array.
constexpr std::uint64_t tree_allowance = 32 << 20;
constexpr std::uint64_t tree_ratio = 256;
/// About what a key or a path takes besides its text.
constexpr std::uint64_t bytes_per_row = 128;

using Column = std::vector<std::uint64_t>;

struct DataFile {
  std::string path;
  /// The start of the path, which goes before the paths in any node that lies in this file.
  std::size_t base_size = 0;
  /// Null until it is needed.
  SourcePtr source{};
};

struct Reference {
  std::shared_ptr<DataFile> file;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

using FileTable = std::vector<std::shared_ptr<DataFile>>;

Error damaged_tree(std::string_view what) {
  return data_loss("the OCDBT index is damaged: {}. Copy or download it again", what);
}

Column read_column(Cursor& body, std::uint64_t count) {
  if (count > body.remaining()) throw damaged_tree("a table is longer than its node");
  Column column(count);
  for (std::uint64_t& number : column) number = body.varint();
  return column;
}

std::vector<Reference> read_references(Cursor& body, std::uint64_t count, const FileTable& files) {
  std::vector<Reference> references;
  for (const std::uint64_t number : read_column(body, count)) {
    if (number >= files.size()) throw damaged_tree("a value lies in a file that it does not list");
    references.push_back({files[number]});
  }
  for (Reference& reference : references) reference.offset = body.varint();
  return references;
}

class Database {
 public:
  explicit Database(Path folder) : folder_(std::move(folder)) {
    const SourcePtr file = open_data(std::string(manifest_name));
    within_file(file->name(),
                [&] { read_manifest(body_of({file, 0, file->size()}, manifest_magic)); });
  }

  std::optional<SourceRange> find(const std::string& key) {
    const auto found = values_.find(key);
    return found == values_.end() ? std::nullopt : std::optional(range_of(found->second));
  }

 private:
  SourcePtr open_data(const std::string& path) {
    SourcePtr& source = opened_[path];
    if (source) return source;
    const Path file = file_within(folder_, path);
    if (!file.is_file()) throw missing_file(file);
    return source = file.open();
  }

  SourceRange range_of(const Reference& reference) {
    DataFile& file = *reference.file;
    if (!file.source) file.source = open_data(file.path);
    return {file.source, reference.offset, reference.size};
  }

  void charge(std::uint64_t bytes) {
    if (bytes > budget_) throw limit_exceeded("the OCDBT index expands far beyond its size");
    budget_ -= bytes;
  }

  /// Checks the envelope of a manifest or a node, and decompresses what it holds.
  Cursor body_of(const SourceRange& range, std::string_view magic) {
    Cursor envelope(range);
    if (envelope.take(magic.size()) != magic) throw damaged_tree("a node does not start as one");
    if (envelope.fixed<std::uint64_t>() != range.size || range.size > limits::document_bytes)
      throw damaged_tree("a node is truncated, or has another size than it says");
    std::string bytes = range.source->read_string(range.offset, range.size);
    const auto checksum = load<std::uint32_t>(&bytes[bytes.size() - sizeof(std::uint32_t)]);
    bytes.resize(bytes.size() - sizeof checksum);
    if (crc_of(CrcKind::crc32c, bytes_of(bytes)) != checksum)
      throw damaged_tree("a checksum does not match").at_offset(range.offset);
    const std::uint64_t version = envelope.varint();
    const std::uint64_t compression = envelope.varint();
    if (version != 0 || compression > 1)
      throw unimplemented("this version of OCDBT is newer than tensorgraft");

    bytes.erase(0, envelope.position() - range.offset);
    const auto in_memory = [&](std::string text) {
      return memory_range(range.source->name(), std::move(text));
    };
    budget_ += tree_ratio * range.size;
    SourceRange body = in_memory(std::move(bytes));
    if (compression == 1)
      body = in_memory(zstd::decode(body, std::min(budget_, limits::document_bytes)));
    charge(body.size);
    return Cursor(body);
  }

  /// A sorted list of strings, each of which repeats the start of the one before it.
  struct Strings {
    std::vector<std::string> texts;
    /// A column that some lists have between their sizes and their bytes.
    Column marks;
  };

  Strings read_strings(Cursor& body, const std::string& prefix, bool has_marks) {
    const std::uint64_t count = body.varint();
    if (count > body.remaining()) throw damaged_tree("a table is longer than its node");
    charge(count * bytes_per_row);
    const Column shared = read_column(body, count == 0 ? 0 : count - 1);
    const Column fresh = read_column(body, count);
    Strings strings{{}, read_column(body, has_marks ? count : 0)};
    std::string text;
    for (std::size_t i = 0; i < count; ++i) {
      if (i > 0 && shared[i - 1] > text.size()) throw damaged_tree("a key repeats too much");
      text.resize(i > 0 ? shared[i - 1] : 0);
      text += body.take(fresh[i]);
      if (has_marks && strings.marks[i] > text.size()) throw damaged_tree("a key is too short");
      charge(prefix.size() + text.size());
      strings.texts.push_back(prefix + text);
    }
    return strings;
  }

  FileTable read_files(Cursor& body, const std::string& base) {
    auto [paths, base_sizes] = read_strings(body, base, true);
    FileTable files;
    for (std::size_t i = 0; i < paths.size(); ++i) {
      files.push_back(
          std::make_shared<DataFile>(DataFile{std::move(paths[i]), base.size() + base_sizes[i]}));
    }
    return files;
  }

  void read_manifest(Cursor body) {
    constexpr std::uint64_t id_bytes = 16;
    body.skip(id_bytes);
    if (body.varint() != 0) throw unimplemented("numbered OCDBT manifests are not read");
    read_column(body, 2);                                     // The limits of the writer.
    body.skip(1);                                             // The arity of the versions' tree.
    if (body.varint() != 0) body.skip(sizeof(std::int32_t));  // The level of compression.
    const FileTable files = read_files(body, "");
    const std::uint64_t versions = body.varint();
    if (versions == 0) throw damaged_tree("it has no version");
    if (versions > body.remaining()) throw damaged_tree("a table is longer than its node");
    charge(versions * bytes_per_row);
    read_column(body, versions);  // Their numbers. The last is the newest.
    const auto height = static_cast<std::uint8_t>(body.take(versions).back());
    Reference root = read_references(body, versions, files).back();
    root.size = read_column(body, versions).back();
    // An empty tree has no node.
    if (root.size != UINT64_MAX) read_node(root, height, "");
  }

  /// `prefix` goes before all of the node's keys.
  void read_node(const Reference& node, std::uint8_t height, const std::string& prefix) {
    const SourceRange range = range_of(node);
    within_file(range.source->name(), [&] {
      if (!visited_.emplace(range.source.get(), range.offset).second)
        throw damaged_tree("a node has two parents");
      Cursor body = body_of(range, node_magic);
      if (body.fixed<std::uint8_t>() != height) throw damaged_tree("a node has the wrong height");
      const FileTable files = read_files(body, node.file->path.substr(0, node.file->base_size));
      auto [keys, prefix_sizes] = read_strings(body, prefix, height > 0);
      if (height == 0) return read_values(body, keys, files);
      std::vector<Reference> children = read_references(body, keys.size(), files);
      for (Reference& child : children) child.size = body.varint();
      for (std::size_t i = 0; i < keys.size(); ++i)
        read_node(children[i], height - 1, keys[i].substr(0, prefix.size() + prefix_sizes[i]));
    });
  }

  /// Small values follow in the leaf itself.
  void read_values(Cursor& body, std::span<std::string> keys, const FileTable& files) {
    const Column sizes = read_column(body, keys.size());
    const Column kinds = read_column(body, keys.size());
    const std::vector<Reference> outside =
        read_references(body, std::ranges::count(kinds, 1U), files);
    const auto leaf = std::make_shared<DataFile>(DataFile{{}, 0, body.source()});
    auto next = outside.begin();
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (kinds[i] > 1) throw damaged_tree("a value is of no known kind");
      Reference value = kinds[i] == 1 ? *next++ : Reference{leaf, body.range(sizes[i]).offset};
      value.size = sizes[i];
      if (!values_.emplace(std::move(keys[i]), std::move(value)).second)
        throw damaged_tree("a key occurs twice");
    }
  }

  Path folder_;
  std::uint64_t budget_ = tree_allowance;
  std::map<std::string, SourcePtr> opened_;
  std::set<std::pair<const Source*, std::uint64_t>> visited_;
  std::map<std::string, Reference> values_;
};

}  // namespace

KeyValueStore ocdbt_in(const Path& folder) {
  return std::bind_front(&Database::find, std::make_shared<Database>(folder));
}

}  // namespace tensorgraft::orbax
