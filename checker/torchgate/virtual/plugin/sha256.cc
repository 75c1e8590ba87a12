#include "sha256.h"

#include <array>
#include <cmath>
#include <cstdint>

namespace torchgate {
namespace {

using HashState = std::array<uint32_t, 8>;

// The standard defines its constants as the fractions of the roots of the first primes.
struct HashConstants {
  HashState start;
  std::array<uint32_t, 64> rounds;

  HashConstants() {
    auto fraction = [](double root) { return uint32_t(std::ldexp(root - std::floor(root), 32)); };
    for (int number = 2, found = 0; found < 64; number++) {
      int divisor = 2;
      while (number % divisor) divisor++;
      if (divisor < number) continue;
      if (found < 8) start[found] = fraction(std::sqrt(number));
      rounds[found++] = fraction(std::cbrt(number));
    }
  }
};

uint32_t turn(uint32_t word, int bits) { return word >> bits | word << (32 - bits); }

void absorb(HashState& state, const char* block, const HashConstants& constants) {
  uint32_t words[64] = {};
  for (int i = 0; i < 64; i++) words[i / 4] = words[i / 4] << 8 | uint8_t(block[i]);
  for (int i = 16; i < 64; i++) {
    uint32_t early = words[i - 15], late = words[i - 2];
    words[i] = words[i - 16] + (turn(early, 7) ^ turn(early, 18) ^ early >> 3) + words[i - 7] +
               (turn(late, 17) ^ turn(late, 19) ^ late >> 10);
  }
  HashState now = state;
  for (int i = 0; i < 64; i++) {
    auto [a, b, c, d, e, f, g, h] = now;
    uint32_t first = h + (turn(e, 6) ^ turn(e, 11) ^ turn(e, 25)) + ((e & f) ^ (~e & g)) +
                     constants.rounds[i] + words[i];
    uint32_t second = (turn(a, 2) ^ turn(a, 13) ^ turn(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
    now = {first + second, a, b, c, d + first, e, f, g};
  }
  for (int i = 0; i < 8; i++) state[i] += now[i];
}

}  // namespace

std::string sha256(std::string_view data) {
  static const HashConstants constants;
  HashState state = constants.start;
  uint64_t bits = uint64_t(data.size()) * 8;
  for (; data.size() >= 64; data.remove_prefix(64)) absorb(state, data.data(), constants);

  std::string tail = std::string(data) + '\x80';
  while (tail.size() % 64 != 56) tail += '\0';
  for (int shift = 56; shift >= 0; shift -= 8) tail += char(bits >> shift);
  for (size_t at = 0; at < tail.size(); at += 64) absorb(state, tail.data() + at, constants);

  std::string digits;
  for (uint32_t word : state)
    for (int shift = 28; shift >= 0; shift -= 4) digits += "0123456789abcdef"[word >> shift & 15];
  return digits;
}

}  // namespace torchgate
