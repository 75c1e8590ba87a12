// Compiled programs on disk, one file for each key. Any number of processes may share the folder.
#pragma once

#include <optional>
#include <string>

namespace torchgate {

// Holds the key's lock while it lives, so that a second run waits instead of compiling too.
class CacheEntry {
 public:
  CacheEntry(const std::string& folder, const std::string& key);
  CacheEntry(const CacheEntry&) = delete;
  ~CacheEntry();

  // Nothing if the entry is absent or damaged.
  std::optional<std::string> read() const;
  // A folder that is full or read-only only costs a later compile, so this cannot fail.
  void write(const std::string& contents) const;

 private:
  std::string checksum(const std::string& contents) const;

  std::string key_, path_;
  int lock_;
};

}  // namespace torchgate
