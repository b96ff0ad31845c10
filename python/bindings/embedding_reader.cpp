#include <nanobind/ndarray.h>

#include <algorithm>

#include "base/errors.h"
#include "embedding_rows.h"

namespace tensorgraft::python {
namespace {

using embeddings::Reader;
using embeddings::Rows;

template <typename T>
using Vector = nb::ndarray<T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

template <typename T>
std::span<T> span_of(const Vector<T>& array) {
  return {array.data(), array.size()};
}

template <typename From, typename T>
void copy_into(const From& from, std::span<T> to) {
  if (from.size() != to.size()) throw internal_error("an array has the wrong size");
  std::copy(from.begin(), from.end(), to.begin());
}

void bind_rows(nb::module_& module) {
  nb::class_<Rows>(module, "EmbeddingRows")
      .def_ro("version", &Rows::version)
      .def_ro("dim", &Rows::dim)
      .def_prop_ro("dtype", [](const Rows& self) { return std::string(name_of(self.dtype)); })
      .def(
          "copy",
          [](const Rows& self, const Vector<std::uint8_t>& values, const Vector<bool>& found) {
            copy_into(self.values, std::as_writable_bytes(span_of(values)));
            copy_into(self.found, span_of(found));
          },
          nb::arg("values").noconvert(), nb::arg("found").noconvert())
      .def("leave_out",
           [](Rows& self, const Vector<const std::int64_t>& indices) {
             for (const std::int64_t i : span_of(indices)) self.has_row.at(i) = false;
           })
      .def(
          "pool",
          [](const Rows& self, const std::string& mode, const Vector<const std::int64_t>& offsets,
             const Vector<const float>& weights, const Vector<float>& values,
             const Vector<std::int64_t>& counts) {
            const embeddings::PooledRows pooled =
                pool(self, span_of(offsets), embeddings::parse_pooling(mode), span_of(weights));
            copy_into(pooled.values, span_of(values));
            copy_into(pooled.counts, span_of(counts));
          },
          nb::arg("mode"), nb::arg("offsets"), nb::arg("weights"), nb::arg("values").noconvert(),
          nb::arg("counts").noconvert(), WithoutGil());
}

}  // namespace

void bind_embedding_reader(nb::module_& module) {
  bind_rows(module);
  nb::class_<Reader>(module, "EmbeddingReader")
      .def_static(
          "open",
          [](const std::string& url, const std::string& version,
             const embeddings::RedisOptions& redis) { return Reader(url, version, redis); },
          WithoutGil())
      .def_static("following", &Reader::following, WithoutGil())
      .def("snapshot", &Reader::snapshot, WithoutGil())
      .def_prop_ro("version", &Reader::version)
      .def_prop_ro("tables", [](const Reader& self) { return table_rows(self.tables()); })
      .def_prop_ro("provenance",
                   [](const Reader& self) { return provenance_row(self.provenance()); })
      .def(
          "by_ids",
          [](const Reader& self, const std::string& name, const Vector<const std::int64_t>& ids) {
            return self.lookup(name, span_of(ids));
          },
          WithoutGil())
      .def(
          "by_tokens",
          [](const Reader& self, const std::string& name, const std::vector<std::string>& tokens) {
            return self.lookup(name, tokens);
          },
          WithoutGil())
      .def(
          "dense",
          [](const Reader& self) {
            std::vector<std::pair<std::string, Tensor>> tensors;
            for (auto& [name, tensor] : self.dense()) tensors.emplace_back(name, tensor);
            return tensors;
          },
          WithoutGil());
}

}  // namespace tensorgraft::python
