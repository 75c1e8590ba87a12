// One compile that a framework asked for, and all that the plugin knows of its result.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "graph.h"
#include "libtpu.h"

namespace torchgate {

// What the optimized program is. Only a program that fits has one for the chip itself.
enum class Basis { kChip, kLargerChip, kSignature };

struct Program {
  std::string format, code, options;  // as the framework sent them
  std::string key, name, origins;
  bool cached;

  Basis basis;
  libtpu::Compiled compiled;
  std::string overflow;        // the compiler's message, if it refused the program for its size
  std::vector<Value> largest;  // its largest arrays

  Signature signature;  // of one device's part
  std::vector<int64_t> donated;
};

std::unique_ptr<Program> compile_program(Bytes format, Bytes code, Bytes options);

}  // namespace torchgate
