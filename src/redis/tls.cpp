#include "redis/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <new>

#include "base/errors.h"
#include "base/text.h"

namespace tensorgraft::redis {
namespace {

std::string take_reason() {
  const unsigned long code = ERR_peek_error();
  const char* reason =
      ERR_SYSTEM_ERROR(code) ? std::strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
  ERR_clear_error();
  return reason != nullptr ? reason : "no reason given";
}

void require_loaded(int result, std::string_view what, const std::string& file) {
  if (result != 1) throw invalid_argument("cannot load {}: {}", what, take_reason()).in_file(file);
}

/// OpenSSL is linked in, with the paths of the system that built it. Another system keeps its
/// authorities in one of these bundles: those of Debian and Alpine, of Red Hat, and of SUSE.
int load_system_authorities(SSL_CTX* context) {
  constexpr std::array bundles{"/etc/ssl/certs/ca-certificates.crt",
                               "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"};
  const auto exists = [](const char* path) { return ::access(path, R_OK) == 0; };
  const auto* bundle = std::ranges::find_if(bundles, exists);
  const bool user_names_them = std::getenv(X509_get_default_cert_file_env()) != nullptr ||
                               std::getenv(X509_get_default_cert_dir_env()) != nullptr;
  if (user_names_them || exists(X509_get_default_cert_dir()) || bundle == bundles.end())
    return SSL_CTX_set_default_verify_paths(context);
  return SSL_CTX_load_verify_file(context, *bundle);
}

bool is_ip_address(const std::string& host) {
  return contains(host, ":") || host.find_first_not_of("0123456789.") == std::string::npos;
}

bool is_for_host(X509* certificate, const std::string& host) {
  if (is_ip_address(host)) return X509_check_ip_asc(certificate, host.c_str(), 0) == 1;
  return X509_check_host(certificate, host.data(), host.size(),
                         X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS, nullptr) == 1;
}

}  // namespace

TlsContext::TlsContext(const std::string& ca_file, const std::string& cert_file,
                       const std::string& key_file)
    : context_(SSL_CTX_new(TLS_client_method()), SSL_CTX_free) {
  SSL_CTX* context = context_.get();
  if (context == nullptr) throw io_error("cannot set up TLS: {}", take_reason());
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
  // A library must not ask for a pass phrase at the terminal.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return 0; });
  require_loaded(ca_file.empty() ? load_system_authorities(context)
                                 : SSL_CTX_load_verify_file(context, ca_file.c_str()),
                 "the trusted certificates", ca_file);
  if (cert_file.empty()) {
    if (!key_file.empty()) throw invalid_argument("--key needs --cert");
    return;
  }
  require_loaded(SSL_CTX_use_certificate_chain_file(context, cert_file.c_str()),
                 "the client certificate", cert_file);
  const std::string& key = key_file.empty() ? cert_file : key_file;
  require_loaded(SSL_CTX_use_PrivateKey_file(context, key.c_str(), SSL_FILETYPE_PEM),
                 "the client key", key);
}

TlsSession::TlsSession(const TlsContext& context, std::string host, std::string cluster_host,
                       std::string& wire)
    : session_(SSL_new(context.context_.get()), SSL_free),
      host_(std::move(host)),
      cluster_host_(std::move(cluster_host)) {
  if (!session_) throw std::bad_alloc();
  SSL_set_bio(session_.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  const std::string& server_name = is_ip_address(host_) ? cluster_host_ : host_;
  if (!is_ip_address(server_name)) SSL_set_tlsext_host_name(session_.get(), server_name.c_str());
  shake_hands();
  drain(wire);
}

void TlsSession::encrypt(std::string_view plain, std::string& wire) {
  ERR_clear_error();
  std::size_t written = 0;
  if (SSL_write_ex(session_.get(), plain.data(), plain.size(), &written) != 1) {
    throw io_error("TLS failed: {}", take_reason());
  }
  drain(wire);
}

std::string TlsSession::decrypt(std::string_view received, std::string& wire) {
  BIO_write(SSL_get_rbio(session_.get()), received.data(), static_cast<int>(received.size()));
  if (!established_) shake_hands();
  std::string plain;
  std::array<char, SSL3_RT_MAX_PLAIN_LENGTH> record;
  for (int size = 1; established_ && size > 0;) {
    ERR_clear_error();
    size = SSL_read(session_.get(), record.data(), record.size());
    check(size);
    if (size > 0) plain.append(record.data(), size);
  }
  drain(wire);
  return plain;
}

void TlsSession::shake_hands() {
  ERR_clear_error();
  const int result = SSL_connect(session_.get());
  check(result);
  if (result != 1) return;
  X509* certificate = SSL_get0_peer_certificate(session_.get());
  if (certificate == nullptr ||
      (!is_for_host(certificate, host_) && !is_for_host(certificate, cluster_host_))) {
    throw io_error("the server's certificate is not for the host name {}", in_quotes(host_));
  }
  established_ = true;
}

/// Throws if `result` is an error. An orderly shutdown is left for the socket to report.
void TlsSession::check(int result) const {
  const int state = SSL_get_error(session_.get(), result);
  if (state == SSL_ERROR_NONE || state == SSL_ERROR_WANT_READ || state == SSL_ERROR_ZERO_RETURN) {
    return;
  }
  const std::string reason = take_reason();
  if (const long verdict = SSL_get_verify_result(session_.get()); verdict != X509_V_OK) {
    throw io_error("the server's certificate is not trusted: {}. Name its authority with --cacert",
                   X509_verify_cert_error_string(verdict));
  }
  throw io_error("TLS failed: {}", reason)
      .with_hint(contains(reason, "certificate") ? "Give a client certificate with --cert and --key"
                                                 : "");
}

void TlsSession::drain(std::string& wire) {
  BIO* output = SSL_get_wbio(session_.get());
  char* data = nullptr;
  const long size = BIO_get_mem_data(output, &data);
  if (size > 0) wire.append(data, size);
  static_cast<void>(BIO_reset(output));
}

}  // namespace tensorgraft::redis
