// A string tensor is all lengths as varints, a check word, and then all bytes. A variant tensor is,
// per element, a varint length, the bytes and a check word. In both, the one running CRC takes each
// length as a fixed-width integer rather than as stored, and a check word is that CRC so far.

#include <algorithm>

#include "base/errors.h"
#include "codec/sstable.h"
#include "formats/tensorflow/bundle.h"
#include "io/cursor.h"
#include "tensor/stream.h"

namespace tensorgraft::tensorflow {
namespace {

constexpr std::uint64_t check_word_bytes = 4;

class RunningCrc {
 public:
  RunningCrc(DType dtype, bool big_endian) : dtype_(dtype), big_endian_(big_endian) {}

  std::uint32_t value() const { return value_; }

  void add(std::string_view bytes) { value_ = crc_of(CrcKind::crc32c, bytes_of(bytes), value_); }

  void add_length(std::uint64_t length) {
    const bool wide = dtype_ == DType::variant || length >> 32 != 0;
    add(in_stored_order(encoded(length).substr(0, wide ? 8 : 4)));
  }

  /// The check word that is due here, which then joins the CRC.
  std::string take_check_word() {
    std::string word = in_stored_order(encoded(sstable::mask_crc(value_)));
    add(word);
    return word;
  }

 private:
  std::string in_stored_order(std::string bytes) const {
    if (big_endian_) std::ranges::reverse(bytes);
    return bytes;
  }

  DType dtype_;
  bool big_endian_;
  std::uint32_t value_ = 0;
};

class StoredStrings final : public TensorImpl {
 public:
  StoredStrings(DType dtype, Shape shape, Extent extent, bool big_endian)
      : TensorImpl(dtype, std::move(shape)), extent_(std::move(extent)), big_endian_(big_endian) {
    if (std::cmp_greater(element_count(cells()), extent_.range.size)) {
      throw data_loss("shape {} does not fit in {} bytes", to_string(cells()), extent_.range.size);
    }
  }

  bool has_values() const override { return true; }
  std::uint64_t bytes() const override { return extent_.range.size; }
  const Extent* little_endian_extent() const { return big_endian_ ? nullptr : &extent_; }

  std::unique_ptr<StringReader> strings(Worker& worker) const override {
    if (big_endian_ && dtype() == DType::variant) {
      throw unimplemented("big-endian variants cannot be read").in_tensor(extent_.tensor.string());
    }
    worker.watch(extent_.range.source);
    return within_tensor(extent_.tensor, [&] { return std::make_unique<Reader>(*this); });
  }

 private:
  class Reader final : public StringReader {
   public:
    explicit Reader(const StoredStrings& tensor)
        : extent_(tensor.extent_),
          is_variant_(tensor.dtype() == DType::variant),
          left_(element_count(tensor.shape())),
          lengths_(extent_.range),
          data_(extent_.range),
          crc_(tensor.dtype(), tensor.big_endian_) {
      if (!is_variant_) {
        for (std::int64_t i = 0; i < left_; ++i) crc_.add_length(data_.varint());
        require(data_.take(check_word_bytes) == crc_.take_check_word());
      }
      check_if_last();
    }

    std::string_view next() override {
      return within_tensor(extent_.tensor, [&] {
        const std::string_view element = is_variant_ ? next_variant() : next_string();
        --left_;
        check_if_last();
        return element;
      });
    }

   private:
    std::string_view next_string() {
      const std::string_view element = data_.take(lengths_.varint());
      crc_.add(element);
      return element;
    }

    std::string_view next_variant() {
      const std::uint64_t length = data_.varint();
      require(length <= data_.remaining());
      const std::string_view stored = data_.take(length + check_word_bytes);
      crc_.add_length(length);
      crc_.add(stored.substr(0, length));
      require(stored.substr(length) == crc_.take_check_word());
      return stored.substr(0, length);
    }

    void check_if_last() const {
      if (left_ > 0) return;
      require(data_.remaining() == 0 && extent_.checksum &&
              crc_.value() == extent_.checksum->value);
    }

    void require(bool intact) const {
      if (intact) return;
      throw data_loss("checksum mismatch: the data is damaged. Copy or download it again")
          .in_file(extent_.range.source->name())
          .at_offset(extent_.range.offset);
    }

    const Extent& extent_;
    bool is_variant_;
    std::int64_t left_;
    Cursor lengths_;
    Cursor data_;
    RunningCrc crc_;
  };

  Extent extent_;
  bool big_endian_;
};

/// Emits a tensor as a bundle stores it, and returns its entry's CRC.
std::uint32_t encode(const TensorImpl& tensor, const Segments::Emit& emit, Worker& worker) {
  RunningCrc crc(tensor.dtype(), false);
  const auto emit_length = [&](std::string_view element) {
    crc.add_length(element.size());
    emit(bytes_of(encoded_varint(element.size())));
  };
  const auto emit_bytes = [&](std::string_view element) {
    crc.add(element);
    emit(bytes_of(element));
  };
  if (tensor.dtype() == DType::variant) {
    for_each_string(tensor, worker, [&](std::string_view element) {
      emit_length(element);
      emit_bytes(element);
      emit(bytes_of(crc.take_check_word()));
    });
  } else {
    for_each_string(tensor, worker, emit_length);
    emit(bytes_of(crc.take_check_word()));
    for_each_string(tensor, worker, emit_bytes);
  }
  return crc.value();
}

}  // namespace

Tensor stored_strings(DType dtype, Shape shape, Extent extent, bool big_endian) {
  return make_tensor<StoredStrings>(dtype, std::move(shape), std::move(extent), big_endian);
}

const Extent* extent_of_strings(const Tensor& tensor) {
  const auto* strings = dynamic_cast<const StoredStrings*>(&tensor.impl());
  return strings != nullptr ? strings->little_endian_extent() : nullptr;
}

std::uint64_t stored_size_of_strings(const Tensor& tensor) {
  const JobOptions job;
  Engine engine(job, 0);
  std::uint64_t size =
      check_word_bytes * (tensor.dtype() == DType::variant ? tensor.elements() : 1);
  for_each_string(tensor.impl(), engine.worker(), [&](std::string_view element) {
    size += encoded_varint(element.size()).size() + element.size();
  });
  return size;
}

std::shared_ptr<const PendingCrc> add_strings(Segments& segments, const Tensor& tensor,
                                              std::uint64_t size) {
  const auto crc = std::make_shared<PendingCrc>();
  segments.add_stream(
      size,
      [tensor, crc](const Segments::Emit& emit, Worker& worker) {
        crc->value = encode(tensor.impl(), emit, worker);
      },
      crc);
  return crc;
}

}  // namespace tensorgraft::tensorflow
