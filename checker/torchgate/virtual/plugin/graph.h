// A framework's program, taken apart into what it computes and where it came from.
//
// Each instruction's source information is replaced by its ordinal, as "#123". The compiler carries
// that through to the optimized program, which then suits any run with the same computation. Each
// run keeps its own table from ordinals back to its source.
#pragma once

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "shape.h"

namespace torchgate {

class Origins {
 public:
  // Stacks share their outer frames. A stack is the number of its innermost frame, or 0 if empty.
  size_t add_frame(size_t caller, Bytes file, int64_t line, Bytes function);
  // Returns the name that stands for the instruction.
  std::string add_instruction(Bytes op_name, size_t stack);
  std::string json() const;

 private:
  std::map<std::tuple<size_t, std::string, int64_t, std::string>, size_t> known_;
  std::vector<std::string> frames_, instructions_;
};

struct Value {
  Shape shape;
  std::string op_name;
};

struct Signature {
  std::vector<Shape> parameters, results;
};

struct Graph {
  std::string code;      // what is compiled
  std::string identity;  // equal for programs that differ only in their source information
  Origins origins;
};

Graph read_hlo(Bytes module);
Graph read_mlir(Bytes bytecode);

Signature hlo_signature(Bytes module);
Signature mlir_signature(Bytes bytecode);

// The arrays that a program keeps in HBM at one time or another.
std::vector<Value> hlo_values(Bytes module);
std::vector<Value> mlir_values(Bytes bytecode);

// The HloModuleProto in an HloModuleProtoWithConfig.
inline Bytes module_of(Bytes optimized) { return Message(optimized).bytes(1); }
// The positions of the arguments whose memory the outputs take over.
std::vector<int64_t> donated_arguments(Bytes module);
// An HloModuleProtoWithConfig that has this signature and computes nothing.
std::string stand_in(const Signature& signature);
// Serialized CompileOptionsProto in a fixed order, without the options that only ask for dumps.
std::string options_identity(Bytes options);

}  // namespace torchgate
