#include "formats/hdf5/chunk_index.h"

#include <algorithm>
#include <bit>

#include "base/box.h"
#include "base/errors.h"
#include "formats/hdf5/btree.h"

namespace tensorgraft::hdf5 {
namespace {

constexpr std::uint64_t checksum_bytes = 4;
/// What a chunk costs the file's budget: the least that its entry and its values can take.
constexpr std::uint64_t chunk_charge = 32;

Error damaged_index() { return data_loss("the index of its chunks is damaged"); }

/// The elements of a fixed or an extensible array, each of which is the entry of one chunk.
struct ChunkArray {
  std::uint64_t element_bytes;
  std::uint64_t page_elements;

  std::uint64_t pages_for(std::uint64_t count) const {
    return count > page_elements ? ((count - 1) / page_elements) + 1 : 0;
  }
};

class IndexReader {
 public:
  IndexReader(File& file, const Dataspace& space, Shape chunk_shape, DType dtype)
      : file_(file), space_(space), index_{std::move(chunk_shape), {}} {
    check_shape(dtype, index_.shape);
    chunk_bytes_ = element_count(index_.shape) * info(dtype).cell_bytes;
    if (chunk_bytes_ == 0 || index_.shape.size() != space.shape.size()) throw damaged_index();
  }

  void read_old_tree(std::uint64_t tree) {
    for_each_item(file_, tree, 8 * (rank() + 2), [&](Fields key, std::uint64_t address) {
      const std::uint64_t size = key.number(4);
      const std::uint64_t skipped = key.number(4);
      Shape position(rank());
      for (std::size_t axis = 0; axis < rank(); ++axis) {
        const std::uint64_t start = key.number(8);
        if (start % index_.shape[axis] != 0) throw damaged_index();
        position[axis] = static_cast<std::int64_t>(start / index_.shape[axis]);
      }
      add(position, address, size, skipped);
    });
  }

  /// `layout` stands at the kind of index.
  void read_index(Fields layout, std::uint64_t flags) {
    enum Kind : std::uint8_t { single = 1, implicit, fixed_array, extensible_array, tree };
    skips_edges_ = (flags & 1) != 0;
    const std::uint64_t kind = layout.number(1);
    const bool has_size = kind == single && (flags & 2) != 0;
    const std::uint64_t size = has_size ? layout.length() : chunk_bytes_;
    const std::uint64_t skipped = has_size ? layout.number(4) : 0;
    layout.skip(kind == fixed_array ? 1 : kind == extensible_array ? 5 : kind == tree ? 6 : 0);
    const std::uint64_t address = layout.address();
    if (address == no_address) return;
    switch (kind) {
      case single: return add(Shape(rank()), address, size, skipped);
      case implicit:
        for (std::uint64_t i = 0; position_of(i)[0] < counts()[0]; ++i)
          add(position_of(i), address + (i * size), size, 0);
        return;
      case fixed_array: return read_fixed_array(file_.at(address));
      case extensible_array: return read_extensible_array(file_.at(address));
      case tree:
        return for_each_record(file_, address, [&](Fields record) {
          const Fields entry = record.part(record.remaining() - (8 * rank()));
          Shape position(rank());
          for (std::int64_t& index : position) index = static_cast<std::int64_t>(record.number(8));
          add_entry(position, entry);
        });
      default: throw damaged_index();
    }
  }

  ChunkIndex finish() {
    std::ranges::sort(index_.chunks, {}, &Chunk::start);
    return std::move(index_);
  }

 private:
  std::size_t rank() const { return space_.shape.size(); }

  /// How many chunks each axis has room for. One without a limit counts as it is now.
  Shape counts() const {
    Shape counts(rank());
    for (std::size_t axis = 0; axis < rank(); ++axis) {
      const std::int64_t size =
          std::max({space_.limits[axis], space_.shape[axis], std::int64_t{1}});
      counts[axis] = divide_up(size, index_.shape[axis]);
    }
    return counts;
  }

  /// Arrays number their chunks in C order, except that an axis without a limit varies slowest.
  Shape position_of(std::uint64_t number) const {
    const std::size_t slowest =
        (std::ranges::find(space_.limits, -1) - space_.limits.begin()) % rank();
    Shape position = counts();
    for (std::size_t axis = rank(); axis-- > 0;) {
      if (axis == slowest) continue;
      const auto count = static_cast<std::uint64_t>(position[axis]);
      position[axis] = static_cast<std::int64_t>(number % count);
      number /= count;
    }
    position[slowest] = static_cast<std::int64_t>(number);
    return position;
  }

  /// `position` counts chunks. A chunk beyond the dataset is left from before the dataset shrank.
  void add(Shape position, std::uint64_t address, std::uint64_t size, std::uint64_t skipped) {
    file_.charge(chunk_charge);
    for (std::size_t axis = 0; axis < rank(); ++axis) {
      const std::int64_t length = space_.shape[axis];
      if (position[axis] < 0 || position[axis] > (length - 1) / index_.shape[axis]) return;
      position[axis] *= index_.shape[axis];
      if (skips_edges_ && length - position[axis] < index_.shape[axis]) skipped = ~0U;
    }
    index_.chunks.push_back(
        {std::move(position), file_.range(address, size), static_cast<std::uint32_t>(skipped)});
  }

  /// An entry is an address, followed in a filtered dataset by a size and a mask.
  void add_entry(const Shape& position, Fields entry) {
    const std::uint64_t address = entry.address();
    if (address == no_address) return;
    if (entry.remaining() == 0) return add(position, address, chunk_bytes_, 0);
    const std::uint64_t size = entry.number(entry.remaining() - 4);
    add(position, address, size, entry.number(4));
  }

  void add_entries(Fields& block, const ChunkArray& array, std::uint64_t first,
                   std::uint64_t count) {
    for (std::uint64_t i = 0; i < count; ++i)
      add_entry(position_of(first + i), block.part(array.element_bytes));
  }

  /// A large block is cut into pages, each with a checksum. `written` has a bit for each, from bit
  /// `first_page` on.
  void add_block(Fields block, const ChunkArray& array, std::uint64_t first, std::uint64_t count,
                 std::string_view written, std::uint64_t first_page) {
    if (array.pages_for(count) == 0) return add_entries(block, array, first, count);
    for (std::uint64_t page = 0; page < array.pages_for(count); ++page) {
      const std::uint64_t start = page * array.page_elements;
      const std::uint64_t size = std::min(array.page_elements, count - start);
      const std::uint64_t bit = first_page + page;
      if (bit / 8 >= written.size()) throw damaged_index();
      block.skip(checksum_bytes);
      if ((written[bit / 8] & (0x80 >> (bit % 8))) != 0) {
        add_entries(block, array, first + start, size);
      } else {
        block.skip(size * array.element_bytes);
      }
    }
  }

  /// Every block of an array starts with its signature, two bytes and the address of the header.
  Fields block_at(std::uint64_t address, std::string_view signature) const {
    return file_.at(address).expect(signature).skip(2 + file_.address_bytes());
  }

  static std::uint64_t power_of_two(std::uint64_t bits) {
    if (bits > 32) throw damaged_index();
    return std::uint64_t{1} << bits;
  }

  void read_fixed_array(Fields header) {
    const ChunkArray array{header.expect("FAHD").skip(2).number(1), power_of_two(header.number(1))};
    const std::uint64_t count = header.length();
    const std::uint64_t address = header.address();
    if (address == no_address) return;
    Fields block = block_at(address, "FADB");
    const std::string written = block.bytes((array.pages_for(count) + 7) / 8);
    add_block(block, array, 0, count, written, 0);
  }

  /// The first elements lie in the index block. Then come levels of data blocks, whose count and
  /// whose size double in turn. The index block lists those of the first levels itself.
  void read_extensible_array(Fields header) {
    const std::uint64_t element_bytes = header.expect("EAHD").skip(2).number(1);
    const std::uint64_t offset_bytes = (header.number(1) + 7) / 8;
    const std::uint64_t own_elements = header.number(1);
    const std::uint64_t least_elements = header.number(1);
    const std::uint64_t direct_levels =
        2 * static_cast<std::uint64_t>(std::countr_zero(header.number(1)));
    const ChunkArray array{element_bytes, power_of_two(header.number(1))};
    const std::uint64_t end = header.skip(4 * file_.length_bytes()).length();
    const std::uint64_t address = header.skip(file_.length_bytes()).address();
    if (address == no_address) return;
    Fields index = block_at(address, "EAIB");
    add_entries(index, array, 0, own_elements);
    for (std::uint64_t level = 0, first = own_elements; first < end; ++level) {
      const std::uint64_t blocks = power_of_two(level / 2);
      const std::uint64_t count = power_of_two((level + 1) / 2) * least_elements;
      const std::uint64_t pages = array.pages_for(count);
      const auto add_level = [&](Fields& addresses, std::string_view written) {
        for (std::uint64_t i = 0; i < blocks; ++i) {
          if (const std::uint64_t block = addresses.address(); block != no_address)
            add_block(block_at(block, "EADB").skip(offset_bytes), array, first + (i * count), count,
                      written, i * pages);
        }
      };
      if (level < direct_levels) {
        add_level(index, "");
      } else if (const std::uint64_t list = index.address(); list != no_address) {
        Fields addresses = block_at(list, "EASB").skip(offset_bytes);
        add_level(addresses, addresses.bytes(blocks * ((pages + 7) / 8)));
      }
      first += blocks * count;
    }
  }

  File& file_;
  const Dataspace& space_;
  ChunkIndex index_;
  std::uint64_t chunk_bytes_;
  /// Whether chunks that reach past the dataset are stored unfiltered.
  bool skips_edges_ = false;
};

}  // namespace

ChunkIndex read_chunk_index(Fields layout, std::uint64_t version, const Dataspace& space,
                            DType dtype) {
  const std::uint64_t flags = version > 3 ? layout.number(1) : 0;
  Shape shape(layout.number(1));
  const std::uint64_t tree = version > 3 ? no_address : layout.address();
  const std::uint64_t width = version > 3 ? layout.number(1) : 4;
  for (std::int64_t& size : shape) size = static_cast<std::int64_t>(layout.number(width));
  // The last size is that of an element.
  if (shape.size() < 2 || shape.back() != info(dtype).cell_bytes) throw damaged_index();
  shape.pop_back();
  IndexReader reader(layout.file(), space, std::move(shape), dtype);
  if (version > 3) reader.read_index(layout, flags);
  if (tree != no_address) reader.read_old_tree(tree);
  return reader.finish();
}

}  // namespace tensorgraft::hdf5
