// MLIR's bytecode container, version 6, in which TorchTPU sends StableHLO.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "wire.h"

namespace torchgate::mlir {

// A valid program that uses a part of the format which this reader leaves out.
struct Unsupported : std::runtime_error {
  using std::runtime_error::runtime_error;
};

uint64_t take_number(Bytes& rest);
std::string number(uint64_t value);

// An attribute or a type. It is in its dialect's encoding, or else in MLIR's text.
struct Entry {
  size_t dialect;
  bool encoded;
  std::string bytes;
};

struct OpName {
  Bytes dialect, name;
};

// The attributes that an op or a block's argument refers to, as positions in the file's tables.
struct Op {
  const OpName* name;  // null for an argument
  uint64_t location;
  std::optional<uint64_t> attributes, properties;
  std::vector<uint64_t> result_types;
};

class File {
 public:
  explicit File(Bytes bytes);

  // Visits every op and argument in order, and gives each the location that `visit` returns.
  // Returns the program's structure: all but the locations, attributes and properties.
  std::string walk(const std::function<uint64_t(const Op&)>& visit);

  // These return the position of what they add.
  uint64_t add_string(std::string text);
  uint64_t add_builtin_attribute(std::string bytes);

  std::string write() const;

  std::vector<std::string> strings;
  std::vector<Bytes> dialects, properties;
  std::vector<OpName> op_names;
  std::vector<Entry> attributes, types;

 private:
  void read_strings(Bytes rest);
  void read_dialects(Bytes rest);
  void read_entries(Bytes sizes, Bytes contents);

  Bytes header_;
  std::map<int, Bytes> sections_;
  std::vector<Bytes> original_strings_;
  std::string body_;
};

}  // namespace torchgate::mlir
