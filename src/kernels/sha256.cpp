#include "kernels/sha256.h"

// The plain functions link in a few kilobytes and need no start-up; EVP would bring in all of
// OpenSSL and read its configuration.
#define OPENSSL_API_COMPAT 0x10101000L
#include <openssl/sha.h>

#include "base/format.h"

namespace tensorgraft {

struct Sha256::State : SHA256_CTX {};

Sha256::Sha256() : state_(std::make_unique<State>()) { SHA256_Init(state_.get()); }

Sha256::~Sha256() = default;

void Sha256::add(Bytes bytes) { SHA256_Update(state_.get(), bytes.data(), bytes.size()); }

std::array<unsigned char, 32> Sha256::bytes() {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256_Final(digest.data(), state_.get());
  return digest;
}

std::string Sha256::hex() {
  std::string text;
  for (const unsigned char byte : bytes()) text += formatted("{:02x}", byte);
  return text;
}

}  // namespace tensorgraft
