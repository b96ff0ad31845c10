#include "formats/hdf5/filters.h"

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "codec/inflate.h"

namespace tensorgraft::hdf5 {
namespace {

enum FilterId : std::uint8_t { deflate = 1, shuffle = 2, fletcher32 = 3 };

constexpr std::uint64_t fletcher_bytes = 4;
/// Shuffled bytes can only be put back with the whole chunk in memory.
constexpr std::uint64_t largest_held_chunk = 64 << 20;

Error damaged_chunk() { return data_loss("a chunk is damaged. Copy or download the file again"); }

std::string unshuffled(const std::string& planes, std::uint64_t width) {
  std::string bytes = planes;
  const std::size_t count = width > 0 ? planes.size() / width : 0;
  for (std::size_t i = 0; i < count; ++i) {
    for (std::size_t plane = 0; plane < width; ++plane)
      bytes[(i * width) + plane] = planes[(plane * count) + i];
  }
  return bytes;
}

void check_and_cut_fletcher(std::string& bytes) {
  if (bytes.size() < fletcher_bytes) throw damaged_chunk();
  const auto stored = load<std::uint32_t>(&bytes[bytes.size() - fletcher_bytes]);
  bytes.resize(bytes.size() - fletcher_bytes);
  constexpr std::uint32_t modulus = 0xffff;
  std::uint32_t low = 0;
  std::uint32_t high = 0;
  // An odd length ends with the string's own NUL.
  for (std::size_t i = 0; i < bytes.size(); i += 2) {
    low = (low + __builtin_bswap16(load<std::uint16_t>(&bytes[i]))) % modulus;
    high = (high + low) % modulus;
  }
  if (low != (stored & 0xffff) % modulus || high != (stored >> 16) % modulus) throw damaged_chunk();
}

class HeldChunk final : public Decoder {
 public:
  explicit HeldChunk(std::string bytes) : bytes_(std::move(bytes)) {}

  void next(MutableBytes out) override {
    std::memcpy(out.data(), &bytes_[position_], out.size());
    position_ += out.size();
  }
  std::size_t memory_bytes() const override { return bytes_.size(); }

 private:
  std::string bytes_;
  std::size_t position_ = 0;
};

std::string inflated(const std::string& file, std::string compressed, std::uint64_t size) {
  std::string bytes(size, '\0');
  exact_inflater(memory_range(file, std::move(compressed)), Wrapping::zlib, size, size)
      ->next(mutable_bytes_of(bytes));
  return bytes;
}

}  // namespace

std::vector<Filter> read_filters(Fields message) {
  constexpr std::uint64_t most_filters = 32;
  const bool is_old = message.number(1) == 1;
  std::vector<Filter> filters(message.number(1));
  if (filters.size() > most_filters) throw data_loss("the list of its filters is damaged");
  message.skip(is_old ? 6 : 0);
  for (Filter& filter : filters) {
    filter.id = message.number(2);
    const std::uint64_t name_bytes = is_old || filter.id > 255 ? message.number(2) : 0;
    const std::uint64_t count = message.skip(2).number(2);
    Fields parameters = message.skip(name_bytes).part(4 * (is_old ? count + (count % 2) : count));
    filter.parameter = count > 0 ? parameters.number(4) : 0;
  }
  return filters;
}

std::unique_ptr<Decoder> unfiltered(const SourceRange& stored, const std::vector<Filter>& filters,
                                    std::uint64_t size, std::uint64_t used) {
  for (const Filter& filter : filters) {
    if (filter.id >= deflate && filter.id <= fletcher32) continue;
    throw unimplemented(
        "it is compressed with HDF5's filter {}, and only gzip is read. `h5repack -f GZIP=1` "
        "converts the file",
        filter.id);
  }
  if (std::max(size, stored.size) > largest_held_chunk) {
    if (filters.size() == 1 && filters[0].id == deflate)
      return exact_inflater(stored, Wrapping::zlib, size, used);
    throw limit_exceeded("a shuffled or checksummed chunk has more than {}",
                         counted(largest_held_chunk, "byte"));
  }
  std::string bytes = stored.source->read_string(stored.offset, stored.size);
  for (auto filter = filters.rbegin(); filter != filters.rend(); ++filter) {
    if (filter->id == shuffle) bytes = unshuffled(bytes, filter->parameter);
    if (filter->id == fletcher32) check_and_cut_fletcher(bytes);
    if (filter->id != deflate) continue;
    const std::uint64_t sums = std::ranges::count(filter, filters.rend(), fletcher32, &Filter::id);
    bytes = inflated(stored.source->name(), std::move(bytes), size + (sums * fletcher_bytes));
  }
  if (bytes.size() != size) throw damaged_chunk();
  return std::make_unique<HeldChunk>(std::move(bytes));
}

}  // namespace tensorgraft::hdf5
