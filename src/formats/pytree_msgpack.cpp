#include "formats/pytree_msgpack.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/errors.h"
#include "base/limits.h"
#include "base/names.h"
#include "base/text.h"
#include "codec/msgpack.h"
#include "tensor/kinds.h"

namespace tensorgraft::pytree {
namespace {

using msgpack::Header;
using msgpack::read_header;
using msgpack::Type;

// The codes of msgpack extensions. Only Orbax writes tuples.
constexpr int array_code = 1;
constexpr int scalar_code = 3;
constexpr int tuple_code = 4;

/// The key of a map that holds one array of over 1 GiB, in flat chunks.
constexpr std::string_view chunked_mark = "__msgpack_chunked_array__";

/// A leaf of one byte takes memory too, besides its name.
constexpr std::uint64_t least_leaf_cost = 24;

bool is_array_header(const Header& header) {
  return header.type == Type::extension &&
         (header.integer == array_code || header.integer == scalar_code);
}

bool names_no_numbers(std::string_view dtype) {
  constexpr std::array kinds{"str", "bytes", "void", "datetime", "timedelta"};
  return std::ranges::any_of(kinds, [&](std::string_view kind) { return dtype.starts_with(kind); });
}

Tensor array_at(const SourceRange& range, DType dtype, const Shape& shape,
                const std::string& name) {
  auto extent = std::make_shared<const Extent>(Extent{range, name});
  if (dtype == DType::unknown) return raw_bytes(shape, std::move(extent));
  if (Tensor::spec(dtype, shape).bytes() != range.size) {
    throw data_loss("damaged: {} {} is stored in {}", name_of(dtype), to_string(shape),
                    counted(range.size, "byte"));
  }
  return stored(dtype, shape, std::move(extent));
}

/// Joins the leaves of a map that has the chunked_mark.
Leaf joined_chunks(const std::string& name, std::span<const Leaf> leaves) {
  std::map<std::string_view, const Leaf*> by_name;
  for (const Leaf& leaf : leaves) by_name.emplace(leaf.name, &leaf);
  const auto item = [&](std::string_view list, std::size_t index) {
    const auto found = by_name.find(child_of(name, formatted("{}/{}", list, index), separator));
    return found == by_name.end() ? nullptr : found->second;
  };
  const auto damaged = [] { return data_loss("damaged: its chunks do not make up its shape"); };
  Shape shape;
  while (const Leaf* size = item("shape", shape.size())) {
    if (!std::holds_alternative<std::int64_t>(size->value)) throw damaged();
    shape.push_back(std::get<std::int64_t>(size->value));
  }
  Leaf whole{name};
  std::vector<Tensor> chunks;
  std::int64_t elements = 0;
  while (const Leaf* chunk = item("chunks", chunks.size())) {
    const Tensor* tensor = std::get_if<Tensor>(&chunk->value);
    if (tensor == nullptr || tensor->shape().size() != 1 || chunk->ranges.size() != 1 ||
        (!chunks.empty() && tensor->dtype() != chunks[0].dtype()))
      throw damaged();
    chunks.push_back(*tensor);
    whole.ranges.push_back(chunk->ranges[0]);
    elements += tensor->elements();
  }
  if (chunks.empty() || Tensor::spec(chunks[0].dtype(), shape).elements() != elements)
    throw damaged();
  whole.value = reshape(concatenate(chunks, 0), shape);
  return whole;
}

/// These trees only point to their large arrays, so what they hold must not pass for the model.
void require_own_arrays(const Leaf& leaf) {
  const auto* text = std::get_if<std::string>(&leaf.value);
  if (text == nullptr) return;
  const bool is_t5x = leaf.name.ends_with("/kvstore/driver");
  if (!is_t5x && !text->starts_with("//GDAPlaceholder:")) return;
  throw unimplemented(
      "this is a checkpoint of {}, which tensorgraft does not read. Restore it with its own "
      "library, and save it with Orbax",
      is_t5x ? "T5X" : "Flax's old save_checkpoint_multiprocess");
}

class MsgpackWalker {
 public:
  MsgpackWalker(const SourcePtr& file, Damage& damage)
      : cursor_({file, 0, file->size()}),
        damage_(damage),
        name_budget_(limits::inflation(file->size())) {}

  std::vector<Leaf> walk() && {
    try {
      read_value("", 0);
      if (cursor_.remaining() > 0)
        throw data_loss("damaged: the tree ends before the file").at_offset(cursor_.position());
    } catch (Error& error) {
      if (!is_damage(error)) throw;
      damage_.add(error.in_file(file_name()));
    }
    return std::move(leaves_);
  }

 private:
  const std::string& file_name() const { return cursor_.source()->name(); }
  Error damaged(std::string_view what) const {
    return data_loss("damaged: {}", what).at_offset(cursor_.position());
  }

  void add(Leaf leaf) {
    require_own_arrays(leaf);
    const std::uint64_t cost = leaf.name.size() + least_leaf_cost;
    if (cost > name_budget_) throw limit_exceeded("its names take far more room than the file");
    name_budget_ -= cost;
    leaves_.push_back(std::move(leaf));
  }

  void read_value(const std::string& name, int depth) {
    if (depth > limits::nesting) throw limit_exceeded("the tree is nested too deeply");
    if (name.size() > limits::name_bytes) throw limit_exceeded("a name is too long");
    const std::uint64_t start = cursor_.position();
    const Header header = read_header(cursor_);
    switch (header.type) {
      case Type::nil: return;
      case Type::map: return read_map(name, header.size, depth);
      case Type::array:
        for (std::uint64_t i = 0; i < header.size; ++i)
          read_value(child_of(name, std::to_string(i), separator), depth + 1);
        return;
      case Type::extension:
        if (is_array_header(header)) return read_array(name, header.size);
        if (header.integer == tuple_code) return read_value(name, depth + 1);
        [[fallthrough]];
      default: read_plain(name, header, start);
    }
  }

  void read_plain(const std::string& name, const Header& header, std::uint64_t start) {
    Leaf leaf{name};
    if (header.type == Type::string && header.size <= limits::name_bytes) {
      leaf.value = std::string(cursor_.take(header.size));
      return add(std::move(leaf));
    }
    cursor_.skip(header.size);

    if (header.type == Type::boolean) leaf.value = header.integer != 0;
    if (header.type == Type::real) leaf.value = header.real;
    if (header.type == Type::integer) {
      leaf.value = header.integer;
      leaf.ranges = {{cursor_.source(), start, cursor_.position() - start}};
    }
    add(std::move(leaf));
  }

  std::string read_key() {
    const Header header = read_header(cursor_);
    if (header.type == Type::integer) return std::to_string(header.integer);
    if (header.type == Type::boolean) return header.integer != 0 ? "True" : "False";
    if (header.type == Type::real) return formatted("{}", header.real);
    if (header.type == Type::nil) return "None";
    if ((header.type != Type::string && header.type != Type::binary) ||
        header.size > limits::name_bytes)
      throw damaged("a key is neither a name nor a number");
    return std::string(cursor_.take(header.size));
  }

  void read_map(const std::string& name, std::uint64_t pairs, int depth) {
    const std::size_t first = leaves_.size();
    bool is_chunked = false;
    try {
      for (std::uint64_t i = 0; i < pairs; ++i) {
        const std::string key = read_key();
        is_chunked |= key == chunked_mark;
        read_value(child_of(name, key, separator), depth + 1);
      }
    } catch (const Error& error) {
      if (is_chunked && is_damage(error)) {
        leaves_.resize(first);
        damage_.lose(name, Error(error).in_file(file_name()));
      }
      throw;
    }
    if (!is_chunked) return;
    Leaf whole;
    const bool is_sound = damage_.attempt(
        file_name(), name, [&] { whole = joined_chunks(name, std::span(leaves_).subspan(first)); });
    leaves_.resize(first);
    if (is_sound) add(std::move(whole));
  }

  Header expect(Type type, std::uint64_t most) {
    const Header header = read_header(cursor_);
    if (header.type != type || header.size > most) throw damaged("this is no header of an array");
    return header;
  }

  /// `[shape, dtype, bytes]`, in `size` bytes.
  void read_array(const std::string& name, std::uint64_t size) {
    const std::uint64_t end = cursor_.position() + size;
    damage_.expect_size(*cursor_.source(), end);
    within_tensor(name, [&] {
      expect(Type::array, 3);
      Shape shape(expect(Type::array, limits::rank).size);
      for (std::int64_t& length : shape) length = expect(Type::integer, 0).integer;
      const std::string dtype(cursor_.take(expect(Type::string, limits::name_bytes).size));
      const SourceRange range = cursor_.range(expect(Type::binary, size).size);
      if (cursor_.position() != end) throw damaged("the array does not end where it should");
      if (names_no_numbers(dtype)) return add({name});
      damage_.attempt(file_name(), name, [&] {
        add({name, array_at(range, dtype_named(dtype), shape, name), {range}});
      });
    });
  }

  Cursor cursor_;
  Damage& damage_;
  std::uint64_t name_budget_;
  std::vector<Leaf> leaves_;
};

}  // namespace

bool starts_like_msgpack(std::string_view head) {
  Cursor cursor(memory_range("", std::string(head)));
  try {
    for (bool is_root = true;; is_root = false) {
      const Header header = read_header(cursor);
      if (header.size == 0 || (header.type != Type::map && header.type != Type::array))
        return !is_root && is_array_header(header) && cursor.take(1) == "\x93";
      if (header.type == Type::array) continue;
      const Header key = read_header(cursor);
      if (key.type == Type::integer) continue;
      const std::string_view text = key.type == Type::string ? cursor.take(key.size) : "";
      return !text.empty() && printable(text) == text;
    }
  } catch (const Error&) {
    return false;
  }
}

std::vector<Leaf> read_msgpack(const SourcePtr& file, Damage& damage) {
  return MsgpackWalker(file, damage).walk();
}

std::optional<std::string_view> placeholder_in(const Leaf& leaf) {
  const auto* text = std::get_if<std::string>(&leaf.value);
  for (const std::string_view prefix : {"PLACEHOLDER://", "AGGREGATED://"}) {
    if (text != nullptr && text->starts_with(prefix))
      return std::string_view(*text).substr(prefix.size());
  }
  return std::nullopt;
}

}  // namespace tensorgraft::pytree
