#include "formats/orbax/zarr.h"

#include <algorithm>

#include "base/box.h"
#include "base/errors.h"
#include "base/text.h"
#include "codec/npy.h"
#include "formats/pytree.h"
#include "tensorgraft/tensor.h"

namespace tensorgraft::orbax {
namespace {

/// A chunk may reach past the edge of its array, but must be decoded all the same.
constexpr std::uint64_t largest_overhanging_chunk = 64 << 20;

Error unread_encoding(std::string_view what, std::string_view name) {
  return unimplemented("it is stored with the {} {}, which tensorgraft does not read", what,
                       in_quotes(name));
}

Compression compression_named(const std::string& name) {
  if (name == "zstd") return Compression::zstd;
  if (name == "gzip") return Compression::gzip;
  throw unread_encoding("codec", name);
}

/// A member of the "configuration" that zarr 3 gives a codec, a grid or an encoding of keys.
std::string setting_of(const Json& part, std::string_view key, const std::string& usual) {
  const Json* settings = part.find("configuration");
  const Json* value = settings != nullptr ? settings->find(key) : nullptr;
  return value != nullptr ? value->string() : usual;
}

char separator_named(const std::string& text) {
  if (text != "." && text != "/") throw data_loss("damaged: {} parts no keys", in_quotes(text));
  return text[0];
}

bool is_zero_fill(const Json* fill) {
  if (fill == nullptr) return true;
  if (fill->type() == Json::Type::array) {
    return std::ranges::all_of(fill->array(), [](const Json& part) { return is_zero_fill(&part); });
  }
  if (fill->type() == Json::Type::string || fill->type() == Json::Type::object) return false;
  const std::string text = fill->literal();
  return text == "0" || text == "0.0" || text == "false";
}

std::optional<ZarrArray> parse_version_2(const Json& metadata) {
  const Json& dtype = metadata.at("dtype");
  if (dtype.type() == Json::Type::array) return std::nullopt;
  // NumPy's own dtypes are spelled as in a .npy file, and those of ml_dtypes by name.
  std::optional<numpy::Descr> descr = numpy::parse_descr(dtype.string());
  if (dtype.string().find_first_of("<>|") != 0)
    descr = {pytree::dtype_named(dtype.string()), false};
  if (!descr) return std::nullopt;
  ZarrArray array{descr->dtype, descr->big_endian, metadata.at("shape").integers(),
                  metadata.at("chunks").integers()};
  if (const Json* compressor = metadata.find("compressor"))
    array.compression = compression_named(compressor->at("id").string());
  if (const Json* filters = metadata.find("filters"); filters && !filters->array().empty())
    throw unread_encoding("filter", filters->array()[0].at("id").string());
  if (const std::string& order = metadata.at("order").string(); order != "C")
    throw unread_encoding("order", order);
  if (const Json* separator = metadata.find("dimension_separator"))
    array.key_separator = separator_named(separator->string());
  return array;
}

Sharding parse_sharding(const Json& codec, Shape shape) {
  Sharding sharding{std::move(shape), setting_of(codec, "index_location", "end") == "start"};
  for (const Json& inner : codec.at("configuration").at("index_codecs").array()) {
    const std::string& name = inner.at("name").string();
    if (name == "crc32c") {
      sharding.has_checksum = true;
    } else if (name != "bytes" || setting_of(inner, "endian", "little") != "little") {
      throw unread_encoding("index codec", name);
    }
  }
  return sharding;
}

void parse_codecs(const Json& codecs, ZarrArray& array) {
  for (const Json& codec : codecs.array()) {
    const std::string& name = codec.at("name").string();
    if (name == "sharding_indexed" && !array.sharding && codecs.array().size() == 1) {
      array.sharding = parse_sharding(codec, array.chunk);
      array.chunk = codec.at("configuration").at("chunk_shape").integers();
      parse_codecs(codec.at("configuration").at("codecs"), array);
    } else if (name == "bytes") {
      array.big_endian = setting_of(codec, "endian", "little") == "big";
    } else if (array.compression == Compression::none) {
      array.compression = compression_named(name);
    } else {
      throw unread_encoding("second codec", name);
    }
  }
}

ZarrArray parse_version_3(const Json& metadata) {
  const Json& grid = metadata.at("chunk_grid");
  if (const std::string& name = grid.at("name").string(); name != "regular")
    throw unread_encoding("grid", name);
  ZarrArray array{pytree::dtype_named(metadata.at("data_type").string()), false,
                  metadata.at("shape").integers(),
                  grid.at("configuration").at("chunk_shape").integers()};
  parse_codecs(metadata.at("codecs"), array);
  const Json& keys = metadata.at("chunk_key_encoding");
  const std::string& encoding = keys.at("name").string();
  if (encoding != "default" && encoding != "v2") throw unread_encoding("key encoding", encoding);
  if (encoding == "default") array.key_prefix = "c";
  array.key_separator =
      separator_named(setting_of(keys, "separator", encoding == "v2" ? "." : "/"));
  return array;
}

void check_shapes(const ZarrArray& array) {
  const Shape& stored = array.stored_shape();
  bool fit = array.chunk.size() == array.shape.size() && stored.size() == array.shape.size();
  for (std::size_t axis = 0; fit && axis < stored.size(); ++axis)
    fit = array.chunk[axis] > 0 && stored[axis] > 0 && stored[axis] % array.chunk[axis] == 0;
  if (!fit) {
    throw data_loss("damaged: chunks of {} cannot make up the shape {}", to_string(array.chunk),
                    to_string(array.shape));
  }
  check_shape(array.dtype, stored);
  const std::uint64_t bytes = Tensor::spec(array.dtype, array.shape).bytes();
  if (bytes > 0 &&
      Tensor::spec(array.dtype, array.chunk).bytes() > std::max(bytes, largest_overhanging_chunk))
    throw limit_exceeded("its chunks of {} are far larger than it is", to_string(array.chunk));
}

}  // namespace

std::string ZarrArray::key_of(const Shape& index) const {
  std::string key = key_prefix;
  for (const std::int64_t number : index) {
    if (!key.empty()) key += key_separator;
    key += std::to_string(number);
  }
  return key.empty() ? "0" : key;
}

std::optional<ZarrArray> parse_zarr(const Json& metadata) {
  std::optional<ZarrArray> array = metadata.at("zarr_format").integer() == 2
                                       ? parse_version_2(metadata)
                                       : parse_version_3(metadata);
  if (!array) return std::nullopt;
  array->fills_with_zeros = is_zero_fill(metadata.find("fill_value"));
  check_shapes(*array);
  return array;
}

}  // namespace tensorgraft::orbax
