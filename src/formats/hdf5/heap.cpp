#include "formats/hdf5/heap.h"

#include <algorithm>

#include "base/errors.h"
#include "formats/hdf5/btree.h"

namespace tensorgraft::hdf5 {
namespace {

Error damaged_heap() { return data_loss("an HDF5 heap is damaged"); }

std::map<std::uint64_t, Fields> objects_of(Fields collection) {
  const std::uint64_t header_bytes = 8 + collection.file().length_bytes();
  const std::uint64_t size = Fields(collection).expect("GCOL").skip(4).length();
  collection = collection.part(size).skip(header_bytes);
  std::map<std::uint64_t, Fields> objects;
  while (collection.remaining() >= header_bytes) {
    const std::uint64_t number = collection.number(2);
    // Number 0 is the free space at the end.
    if (number == 0) break;
    const std::uint64_t length = collection.skip(6).length();
    objects.emplace(number, collection.part(length));
    collection.skip(std::min(-length % 8, collection.remaining()));
  }
  return objects;
}

}  // namespace

FractalHeap::FractalHeap(File& file, std::uint64_t address) : file_(file) {
  constexpr std::uint64_t largest_block = std::uint64_t{1} << 40;
  Fields header = file.at(address);
  id_bytes_ = header.expect("FRHP").skip(1).number(2);
  if (header.number(2) != 0) throw unimplemented("the HDF5 file compresses the names in a group");
  const std::uint64_t huge_tree = header.skip(5 + file.length_bytes()).address();
  width_ = header.skip((9 * file.length_bytes()) + file.address_bytes()).number(2);
  first_block_bytes_ = header.length();
  largest_direct_bytes_ = header.length();
  offset_bytes_ = (header.number(2) + 7) / 8;
  root_ = header.skip(2).address();
  has_indirect_root_ = header.number(2) > 0;
  if (width_ == 0 || first_block_bytes_ == 0 || first_block_bytes_ > largest_direct_bytes_ ||
      largest_direct_bytes_ > largest_block || offset_bytes_ > 5)
    throw damaged_heap();
  if (huge_tree == no_address || id_bytes_ > file.address_bytes() + file.length_bytes()) return;
  for_each_record(file, huge_tree, [&](Fields record) {
    const std::uint64_t at = record.address();
    huge_[record.skip(file.length_bytes()).length()] = at;
  });
}

Fields FractalHeap::object(Fields id) const {
  enum Kind : std::uint8_t { managed, huge, tiny };
  const std::uint64_t kind = id.number(1) >> 4;
  if (kind == managed) return managed_object(id.number(offset_bytes_));
  if (kind == tiny) return id;
  if (id_bytes_ > file_.address_bytes() + file_.length_bytes()) return file_.at(id.address());
  const auto found = huge_.find(id.number(std::min<std::uint64_t>(id_bytes_ - 1, 8)));
  if (kind != huge || found == huge_.end()) throw damaged_heap();
  return file_.at(found->second);
}

/// An indirect block is a table of blocks, whose size doubles with each row after the second.
Fields FractalHeap::managed_object(std::uint64_t offset) const {
  std::uint64_t block = root_;
  for (bool is_indirect = has_indirect_root_; is_indirect;) {
    std::uint64_t row = 0;
    std::uint64_t size = first_block_bytes_;
    for (; offset / size >= width_; ++row) {
      offset -= width_ * size;
      if (row > 0) size *= 2;
    }
    const std::uint64_t before = 1 + (row * width_) + (offset / size);
    Fields table = file_.at(block);
    block =
        table.expect("FHIB").skip(1 + offset_bytes_ + (before * file_.address_bytes())).address();
    offset %= size;
    is_indirect = size > largest_direct_bytes_;
  }
  file_.at(block).expect("FHDB");
  return file_.at(block).skip(offset);
}

std::string GlobalHeap::text(Fields reference) {
  const std::uint64_t length = reference.number(4);
  if (length == 0) return {};
  const std::uint64_t address = reference.address();
  if (!collections_.contains(address))
    collections_.emplace(address, objects_of(reference.file().at(address)));
  const std::map<std::uint64_t, Fields>& objects = collections_.at(address);
  const auto found = objects.find(reference.number(4));
  if (found == objects.end()) throw damaged_heap();
  return Fields(found->second).bytes(length);
}

}  // namespace tensorgraft::hdf5
