// OpenSSL's newer interface would link all of its algorithms in.
#define OPENSSL_SUPPRESS_DEPRECATED

#include "data/digest.h"

#include <llvm/ADT/StringExtras.h>
#include <openssl/sha.h>

namespace metatrace::checkpoint {

std::string sha256Of(const ByteProducer& produce) {
  SHA256_CTX hasher;
  SHA256_Init(&hasher);
  produce([&](std::string_view bytes) { SHA256_Update(&hasher, bytes.data(), bytes.size()); });
  uint8_t digest[SHA256_DIGEST_LENGTH];
  SHA256_Final(digest, &hasher);
  return llvm::toHex(digest, /*LowerCase=*/true);
}

}  // namespace metatrace::checkpoint
