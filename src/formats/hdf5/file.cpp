#include "formats/hdf5/file.h"

#include <algorithm>
#include <bit>

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"

namespace tensorgraft::hdf5 {
namespace {

constexpr std::string_view file_signature = "\x89HDF\r\n\x1a\n";
constexpr std::uint64_t smallest_user_block = 512;
constexpr std::uint64_t largest_user_block = 1 << 20;
/// The metadata of a dataset takes a few hundred bytes, and lies between the values of others.
constexpr std::uint64_t local_page_bytes = 4 << 10;
constexpr std::uint64_t remote_page_bytes = 16 << 10;
/// The highest ratio by which an archive compresses a file of metadata alone.
constexpr std::uint64_t most_compression = 16;
constexpr std::uint64_t cache_bytes = 8 << 20;

}  // namespace

std::optional<std::uint64_t> find_superblock(const Source& file, std::string_view head) {
  if (head.starts_with(file_signature)) return 0;
  for (std::uint64_t at = smallest_user_block;
       at <= largest_user_block && fits(at, file_signature.size(), file.size()); at *= 2) {
    const bool is_in_head = fits(at, file_signature.size(), head.size());
    if (is_in_head ? head.substr(at).starts_with(file_signature)
                   : file.read_string(at, file_signature.size()) == file_signature)
      return at;
  }
  return std::nullopt;
}

std::uint64_t width_for(std::uint64_t most) { return ((std::bit_width(most | 1) - 1) / 8) + 1; }

Fields::Fields(File& file, std::uint64_t position, std::uint64_t size)
    : file_(&file), position_(position), end_(position + size) {}

Fields& Fields::skip(std::uint64_t size) {
  if (size > remaining()) {
    throw data_loss("truncated or damaged: an HDF5 structure needs {}, but only {} follow",
                    counted(size, "byte"), remaining())
        .at_offset(position_);
  }
  position_ += size;
  return *this;
}

Fields Fields::part(std::uint64_t size) {
  skip(size);
  return {*file_, position_ - size, size};
}

std::string Fields::bytes(std::uint64_t size) {
  skip(size);
  return file_->read(position_ - size, size);
}

std::uint64_t Fields::number(std::uint64_t width) {
  std::uint64_t value = 0;
  if (width > sizeof value)
    throw data_loss("damaged: an HDF5 number has {} bytes", width).at_offset(position_);
  std::memcpy(&value, bytes(width).data(), width);
  return value;
}

std::uint64_t Fields::address() {
  const std::uint64_t width = file_->address_bytes();
  const std::uint64_t value = number(width);
  return value == no_address >> (64 - (8 * width)) ? no_address : value;
}

std::uint64_t Fields::length() { return number(file_->length_bytes()); }

std::string Fields::text() {
  constexpr std::uint64_t step = 32;
  std::string text;
  while (text.size() <= limits::name_bytes) {
    const std::string next = Fields(*this).bytes(std::clamp<std::uint64_t>(remaining(), 1, step));
    const std::size_t end = next.find('\0');
    text.append(next, 0, end);
    skip(std::min(end, next.size() - 1) + 1);
    if (end != std::string::npos) return text;
  }
  throw limit_exceeded("a name has more than {} bytes", limits::name_bytes).at_offset(position_);
}

Fields& Fields::expect(std::string_view signature) {
  if (bytes(signature.size()) == signature) return *this;
  throw data_loss("damaged: the HDF5 structure {} is not where it should be", signature)
      .at_offset(position_ - signature.size());
}

File::File(SourcePtr source, Damage& damage)
    : source_(std::move(source)),
      budget_(limits::inflation(
          std::min(source_->size(), most_compression * source_->outermost().size()))),
      page_bytes_(source_->is_remote() ? remote_page_bytes : local_page_bytes) {
  const std::optional<std::uint64_t> start =
      find_superblock(*source_, read(0, std::min(source_->size(), page_bytes_)));
  if (!start) throw data_loss("this is no HDF5 file, or its start is damaged");
  base_ = *start;
  Fields block = at(file_signature.size());
  const std::uint64_t version = block.number(1);
  if (version > 3) throw unimplemented("HDF5's superblock version {} is not known", version);
  address_bytes_ = block.skip(version < 2 ? 4 : 0).number(1);
  length_bytes_ = block.number(1);
  for (const std::uint64_t width : {address_bytes_, length_bytes_}) {
    if (width != 2 && width != 4 && width != 8)
      throw data_loss("damaged: HDF5's addresses or lengths are said to have {} bytes", width);
  }
  const std::uint64_t stated_base = block.skip(version < 2 ? 9 + (4 * version) : 1).address();
  const std::uint64_t end = block.skip(address_bytes_).address() - stated_base + base_;
  root_ = block.skip(version < 2 ? 2 * address_bytes_ : 0).address();
  if (end <= source_->size()) return;
  damage.expect_size(*source_, end);
  damage.add(data_loss("truncated: it has {}, and should have {}. Copy or download it again",
                       counted(source_->size(), "byte"), end)
                 .in_file(source_->name()));
}

Fields File::at(std::uint64_t address) {
  Fields all(*this, base_, source_->size() - base_);
  return all.skip(address);
}

SourceRange File::range(std::uint64_t address, std::uint64_t size) const {
  if (!fits(address, size, limits::tensor_bytes))
    throw data_loss("damaged: its values are said to lie at byte {}", address);
  return {source_, base_ + address, size};
}

std::string File::read(std::uint64_t position, std::uint64_t size) {
  charge(std::max<std::uint64_t>(size, 1));
  if (size > page_bytes_) return source_->read_string(position, size);
  std::string bytes;
  while (bytes.size() < size) {
    const std::uint64_t next = position + bytes.size();
    const std::uint64_t start = next - (next % page_bytes_);
    if (!pages_.contains(start)) {
      if (pages_.size() * page_bytes_ >= cache_bytes) pages_.clear();
      pages_.emplace(start,
                     source_->read_string(start, std::min(page_bytes_, source_->size() - start)));
    }
    bytes.append(pages_.at(start), next - start, size - bytes.size());
  }
  return bytes;
}

void File::charge(std::uint64_t bytes) {
  if (bytes > budget_) {
    throw limit_exceeded(
        "its index leads to far more than the file holds. It is damaged, or links to the same "
        "groups again and again");
  }
  budget_ -= bytes;
}

}  // namespace tensorgraft::hdf5
