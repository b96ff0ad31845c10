// A shared object that a model server loads, and through whose C function it looks rows up.

#include <tensorgraft/embeddings.h>
#include <tensorgraft/error.h>

#include <iostream>

/// Fills `row`, which has room for `size` values. Returns 1 if the id is known, 0 if it is not,
/// and -1 after an error. The first call connects to `url`, and later ones use that connection.
extern "C" int lookup_row(const char* url, const char* table, std::int64_t id, float* row,
                          std::size_t size) {
  try {
    static const auto reader = tensorgraft::embeddings::Reader::following(url);
    const auto bytes = std::as_writable_bytes(std::span(row, size));
    return reader.lookup(table, std::span(&id, 1), bytes).front() ? 1 : 0;
  } catch (const tensorgraft::Error& error) {
    std::cerr << error.what() << '\n';
    return -1;
  }
}
