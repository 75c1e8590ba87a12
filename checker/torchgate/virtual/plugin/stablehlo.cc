// Programs as StableHLO, in its versioned form "vhlo": what TorchTPU sends.
//
// Locations share a table with all other attributes, which is ordered by use. A change of location
// can so renumber everything, and a program's identity is built from what the numbers refer to.
#include "bytecode.h"
#include "graph.h"
#include "sha256.h"

namespace torchgate {
namespace {

using mlir::take_number;

namespace builtin {
enum { array, dictionary, string, type = 6, unit, integer, real, call_site, file_line, fused };
enum { fused_with_metadata = 13, named, unknown, dense_array = 17, dense_numbers, file_range = 22 };
}  // namespace builtin
namespace vhlo_attribute {
enum { array = 1, dictionary = 6, string = 14, type = 17, result_accuracy = 20, last_known = 20 };
}
namespace vhlo_type {
enum { complex = 1, function = 8, tensor = 20, token = 22 };
}

class Contents {
 public:
  explicit Contents(const mlir::File& file) : file_(file) {}

  std::string of(const mlir::Op& op) {
    std::string out = op.attributes ? attribute(*op.attributes) : "-";
    // A module's properties are its name, which TorchTPU derives from a source line.
    if (!op.properties || (op.name->dialect == "builtin" && op.name->name == "module")) return out;
    if (op.name->dialect != "vhlo") throw mlir::Unsupported("another dialect's properties");
    return out + attributes(file_.properties.at(*op.properties));
  }

 private:
  std::string attributes(Bytes positions) {
    std::string out;
    while (!positions.empty()) out += attribute(take_number(positions));
    return out;
  }

  const std::string& attribute(uint64_t position) {
    std::string& digest = digests_[position];
    if (digest.empty()) {
      const mlir::Entry& entry = file_.attributes.at(position);
      Bytes dialect = file_.dialects.at(entry.dialect);
      digest = sha256(bytes_field(1, dialect) +
                      (entry.encoded ? spell(dialect, entry.bytes) : "text " + entry.bytes));
    }
    return digest;
  }

  // Types may stay as numbers, because their table does not depend on locations.
  std::string spell(Bytes dialect, Bytes rest) {
    uint64_t code = take_number(rest);
    std::string out = mlir::number(code);
    bool vhlo = dialect == "vhlo";
    if (!vhlo && dialect != "builtin") throw mlir::Unsupported("another dialect's attribute");
    auto is = [&](uint64_t in_vhlo, uint64_t in_builtin) {
      return code == (vhlo ? in_vhlo : in_builtin);
    };

    if (is(vhlo_attribute::string, builtin::string))
      return out + file_.strings.at(take_number(rest));
    if (is(vhlo_attribute::array, builtin::array) ||
        is(vhlo_attribute::dictionary, builtin::dictionary)) {
      take_number(rest);  // the length
      return out + attributes(rest);
    }
    if (vhlo && code == vhlo_attribute::result_accuracy) {
      for (int tolerance = 0; tolerance < 3; tolerance++) out += mlir::number(take_number(rest));
      return out + attributes(rest);
    }
    bool plain = vhlo ? code <= vhlo_attribute::last_known
                      : (code >= builtin::type && code <= builtin::real) ||
                            code == builtin::dense_array || code == builtin::dense_numbers;
    if (!plain) throw mlir::Unsupported("an unknown attribute");
    return out.append(rest);
  }

  const mlir::File& file_;
  std::map<uint64_t, std::string> digests_;
};

// Reads locations: an op's name, wrapped around calls between named places.
class Places {
 public:
  Places(const mlir::File& file, Origins& origins) : file_(file), origins_(origins) {}

  std::string op_name(uint64_t location) const {
    auto [code, rest] = open(location);
    if (code == builtin::named) return string(take_number(rest));
    if (code != builtin::fused && code != builtin::fused_with_metadata) return "";
    return take_number(rest) ? op_name(take_number(rest)) : "";
  }

  size_t stack(uint64_t location, size_t caller = 0, const std::string& function = "") {
    auto [code, rest] = open(location);
    switch (code) {
      case builtin::named: {
        std::string name = string(take_number(rest));
        return stack(take_number(rest), caller, name);
      }
      case builtin::call_site: {
        uint64_t callee = take_number(rest), outer = take_number(rest);
        auto [known, added] = callers_.try_emplace({outer, caller});
        if (added) known->second = stack(outer, caller);
        return stack(callee, known->second);
      }
      case builtin::file_line:
      case builtin::file_range: {
        std::string file = string(take_number(rest));
        bool has_line = code == builtin::file_line || take_number(rest);
        return origins_.add_frame(caller, file, has_line ? take_number(rest) : 0, function);
      }
      case builtin::fused:
      case builtin::fused_with_metadata:
        for (uint64_t count = take_number(rest); count--;)
          if (size_t found = stack(take_number(rest), caller); found != caller) return found;
    }
    return caller;
  }

 private:
  // The bytes are only valid until the next attribute is added.
  std::pair<uint64_t, Bytes> open(uint64_t position) const {
    if (position >= file_.attributes.size() || !file_.attributes[position].encoded)
      return {builtin::unknown, {}};
    Bytes rest = file_.attributes[position].bytes;
    uint64_t code = take_number(rest);
    return {code, rest};
  }

  std::string string(uint64_t position) const {
    Bytes rest = open(position).second;
    return file_.strings.at(take_number(rest));
  }

  const mlir::File& file_;
  Origins& origins_;
  std::map<std::pair<uint64_t, size_t>, size_t> callers_;
};

Graph relabel(Bytes bytecode) {
  mlir::File file(bytecode);
  Graph graph;
  Contents contents(file);
  Places places(file, graph.origins);
  bool comparable = true;
  std::string details;
  uint64_t nowhere = file.add_builtin_attribute(mlir::number(builtin::unknown));
  std::string structure = file.walk([&](const mlir::Op& op) {
    try {
      if (comparable) details += contents.of(op) + ';';
    } catch (const mlir::Unsupported&) {
      comparable = false;
    }
    if (!op.name) return nowhere;
    std::string name =
        graph.origins.add_instruction(places.op_name(op.location), places.stack(op.location));
    uint64_t text = file.add_builtin_attribute(mlir::number(builtin::string) +
                                               mlir::number(file.add_string(name)));
    return file.add_builtin_attribute(mlir::number(builtin::named) + mlir::number(text) +
                                      mlir::number(nowhere));
  });
  graph.code = file.write();

  graph.identity = bytes_field(1, structure) + bytes_field(2, details);
  for (const mlir::OpName& op : file.op_names)
    graph.identity += bytes_field(3, op.dialect) + bytes_field(4, op.name);
  for (const mlir::Entry& type : file.types) {
    Bytes dialect = file.dialects.at(type.dialect), rest = type.bytes;
    graph.identity += bytes_field(5, dialect) + bytes_field(6, rest);
    // A tensor with bounds is the one type that refers to an attribute.
    if (dialect == "vhlo" && type.encoded && take_number(rest) == vhlo_type::tensor + 1)
      comparable = false;
  }
  if (!comparable) graph.identity = bytecode;
  return graph;
}

std::optional<Shape> array_type(const mlir::File& file, uint64_t position) {
  static const std::map<uint64_t, Bytes> elements = {
      {0, "pred"},   {2, "bf16"}, {3, "f16"},  {4, "f32"},  {5, "f64"},  {6, "f8e4m3fn"},
      {7, "f8e5m2"}, {10, "s4"},  {11, "s8"},  {12, "s16"}, {13, "s32"}, {14, "s64"},
      {15, "u4"},    {16, "u8"},  {17, "u16"}, {18, "u32"}, {19, "u64"}};
  const mlir::Entry& entry = file.types.at(position);
  if (file.dialects.at(entry.dialect) != "vhlo") return {};
  Bytes rest = entry.bytes;
  uint64_t code = take_number(rest);
  if (code == vhlo_type::token) return Shape{&named_type("token"), {}, {}};
  if (code != vhlo_type::tensor) return {};

  std::vector<int64_t> dims;  // each with its sign in the lowest bit
  for (uint64_t count = take_number(rest); count--;) dims.push_back(take_number(rest) >> 1);
  Bytes element = file.types.at(take_number(rest)).bytes;
  code = take_number(element);
  if (code == vhlo_type::complex) {
    Bytes part = file.types.at(take_number(element)).bytes;
    return Shape{&named_type(elements.at(take_number(part)) == "f32" ? "c64" : "c128"), dims, {}};
  }
  if (!elements.count(code)) return {};
  return Shape{&named_type(elements.at(code)), dims, {}};
}

// The number that follows the code of a vhlo attribute, if the attribute has that code.
std::optional<uint64_t> referent(const mlir::File& file, uint64_t position, uint64_t code) {
  Bytes rest = file.attributes.at(position).bytes;
  if (take_number(rest) != code) return {};
  return take_number(rest);
}

}  // namespace

Graph read_mlir(Bytes bytecode) {
  try {
    return relabel(bytecode);
  } catch (const mlir::Unsupported&) {
    // The program still compiles as it is. It has no origins, and moving a line recompiles it.
    return {std::string(bytecode), std::string(bytecode), {}};
  }
}

Signature mlir_signature(Bytes bytecode) {
  mlir::File file(bytecode);
  std::optional<uint64_t> main_type;
  file.walk([&](const mlir::Op& op) {
    if (op.name && op.name->name == "func_v1" && op.properties) {
      enum { argument_attributes, type, result_attributes, name };
      std::vector<uint64_t> parts;
      for (Bytes rest = file.properties.at(*op.properties); !rest.empty();)
        parts.push_back(take_number(rest));
      if (file.strings.at(referent(file, parts.at(name), vhlo_attribute::string).value()) == "main")
        main_type = referent(file, parts.at(type), vhlo_attribute::type);
    }
    return uint64_t{0};
  });
  Bytes rest = file.types.at(main_type.value()).bytes;
  take_number(rest);  // the code of a function's type
  Signature signature;
  for (auto* shapes : {&signature.parameters, &signature.results})
    for (uint64_t count = take_number(rest); count--;)
      shapes->push_back(array_type(file, take_number(rest)).value());
  return signature;
}

std::vector<Value> mlir_values(Bytes bytecode) {
  mlir::File file(bytecode);
  Origins unused;
  Places places(file, unused);
  std::vector<Value> values;
  file.walk([&](const mlir::Op& op) {
    for (uint64_t type : op.result_types)
      if (auto shape = array_type(file, type))
        values.push_back({*shape, places.op_name(op.location)});
    return uint64_t{0};
  });
  return values;
}

}  // namespace torchgate
