#include "cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <fstream>
#include <random>
#include <sstream>

#include "sha256.h"

namespace torchgate {

CacheEntry::CacheEntry(const std::string& folder, const std::string& key)
    : key_(key), path_(folder + '/' + key) {
  lock_ = open((path_ + ".lock").c_str(), O_CREAT | O_RDWR | O_CLOEXEC, 0666);
  while (flock(lock_, LOCK_EX) != 0 && errno == EINTR) {
  }
}

CacheEntry::~CacheEntry() {
  // Whoever then locks a new file of this name finds the entry already written.
  unlink((path_ + ".lock").c_str());
  flock(lock_, LOCK_UN);  // closing would not do, if the process has forked meanwhile
  close(lock_);
}

// It covers the key, so that a whole entry under the wrong name is damaged too.
std::string CacheEntry::checksum(const std::string& contents) const {
  return sha256(key_ + sha256(contents)) + '\n';
}

std::optional<std::string> CacheEntry::read() const {
  std::ifstream file(path_, std::ios::binary);
  std::string first_line;
  if (!std::getline(file, first_line)) return {};
  std::ostringstream rest;
  rest << file.rdbuf();
  std::string contents = rest.str();
  if (first_line + '\n' != checksum(contents)) return {};
  utimensat(AT_FDCWD, path_.c_str(), nullptr, 0);  // its age says when it was last of use
  return contents;
}

void CacheEntry::write(const std::string& contents) const {
  std::string draft = path_ + '.' + std::to_string(std::random_device()()) + ".draft";
  std::ofstream file(draft, std::ios::binary);
  file << checksum(contents) << contents;
  file.close();
  if (!file || std::rename(draft.c_str(), path_.c_str()) != 0) unlink(draft.c_str());
}

}  // namespace torchgate
