// Runs PTX's matrix instructions and asynchronous copies by their mnemonics. It is a part of emulator.cpp.
//
// The layouts are written out from the PTX manual's formulas, apart from the simulator's table. A copy poisons its
// destination when it starts, and moves the data only at the wait, so that a missing wait shows as a wrong value.
#include <stdio.h>
#include <stdlib.h>

namespace __emulator {
namespace {

// Numbers

struct Type {
  const char* name;
  int bytes, exponent, fraction;  // an integer has no exponent, and its fraction says whether it has a sign
};
constexpr Type TYPES[] = {{"f16", 2, 5, 10}, {"bf16", 2, 8, 7}, {"f32", 4, 8, 23}, {"tf32", 4, 8, 23}, {"f64", 8, 11, 52},
                          {"e4m3", 1, 4, 3}, {"e5m2", 1, 5, 2}, {"s8", 1, 0, 1},   {"u8", 1, 0, 0},    {"s32", 4, 0, 1}};

double load(const Type& type, uintptr_t array, int at) {
  uint64_t bits = 0;
  memcpy(&bits, (const char*)array + at * type.bytes, type.bytes);
  const bool is_negative = bits >> (8 * type.bytes - 1);
  if (!type.exponent) return (double)bits - (type.fraction && is_negative ? ldexp(1, 8 * type.bytes) : 0);
  if (type.name[0] == 't') bits &= ~0x1fffULL;
  const int top = (1 << type.exponent) - 1, exponent = bits >> type.fraction & top;
  const uint64_t one = 1ULL << type.fraction, fraction = bits & (one - 1);
  double size = ldexp(exponent ? one + fraction : 2 * fraction, exponent - top / 2 - type.fraction);
  if (exponent == top && (type.exponent != 4 || fraction == one - 1)) size = fraction ? NAN : INFINITY;
  return is_negative ? -size : size;
}

uint16_t half_bits(double value) {
  const double size = fabs(value);
  const int sign = signbit(value) ? 0x8000 : 0;
  if (!(size < 65520)) return sign | (size != size ? 0x7e00 : 0x7c00);
  const int exponent = size < 0x1p-14 ? -14 : ilogb(size);
  return sign | (((exponent + 14) << 10) + (int)nearbyint(ldexp(size, 10 - exponent)));
}

// Only an accumulator is stored.
void store(const Type& type, uintptr_t array, int at, double value, bool saturates) {
  char* const place = (char*)array + at * type.bytes;
  const auto put = [place](auto bits) { memcpy(place, &bits, sizeof bits); };
  if (!type.exponent) put((uint32_t)(int64_t)(saturates ? fmin(fmax(value, INT32_MIN), INT32_MAX) : value));
  else if (type.bytes == 2) put(half_bits(value));
  else if (type.bytes == 4) put(fabs(value) < 0x1.ffffffp127 ? (float)value : (float)(value * INFINITY));
  else put(value);
}

// The types and the shape that a mnemonic names.
struct Fields {
  const Type* types[4] = {};
  int count = 0, m = 0, n = 0, k = 0;

  explicit Fields(const char* mnemonic) {
    for (const char* dot = mnemonic; (dot = strchr(dot, '.'));) {
      const size_t length = strcspn(++dot, ".");
      if (dot[0] == 'm' && dot[1] <= '9') sscanf(dot, "m%dn%dk%d", &m, &n, &k);
      for (const Type& type : TYPES) {
        if (strlen(type.name) == length && !strncmp(dot, type.name, length)) types[count++] = &type;
      }
    }
  }
};

// Matrices

void converge(const char* mnemonic) {
  const unsigned lanes = exchange(mnemonic, ~0u, 1, 0, [](uint32_t a, uint32_t b) { return a + b; });
  if (lanes != WARP) irtool_fail("bad-shuffle", "runs a matrix instruction without all the lanes of its warp");
}

void require_aligned(uintptr_t address, int bytes) {
  if (address % bytes) irtool_fail("out-of-bounds", "uses an address that is not aligned");
}

struct Place {
  int row, column;
};

// Where a lane's element lies in the left factor, the right one or the accumulator. Of a wmma fragment, whose layout
// is not stated, each lane holds one run of elements.
Place place_of(const Fields& shape, int matrix, int element, int bytes, bool is_wmma) {
  const int rows = matrix == 1 ? shape.k : shape.m, columns = matrix ? shape.n : shape.k;
  if (is_wmma) {
    const int at = lane() * rows * columns / WARP + element;
    return {at / columns, at % columns};
  }
  const int group = lane() / 4, member = lane() % 4, packed = matrix == 2 ? 2 : bytes < 4 ? 4 / bytes : 1;
  const int word = element / packed, along = member * packed + element % packed;
  if (matrix == 1) return {word * 4 * packed + along, group};
  return rows == 8 ? Place{group, word * 4 * packed + along} : Place{group + word % 2 * 8, word / 2 * 4 * packed + along};
}

int held(const Fields& shape, int matrix) { return (matrix == 1 ? shape.k : shape.m) * (matrix ? shape.n : shape.k) / WARP; }

void multiply(const char* mnemonic, const uintptr_t* operands, bool is_wmma) {
  static double gathered[MAX_THREADS / WARP][3][32][32];
  auto& matrices = gathered[current / WARP];
  const Fields fields(mnemonic);
  const Type* const* const named = fields.types;
  const bool is_half = fields.count == 2;  // wmma does not name float16 factors
  const Type* const types[] = {is_half ? TYPES : named[1], is_half ? TYPES : named[2], named[fields.count - 1]};
  converge(mnemonic);
  for (int matrix = 0; matrix < 3; ++matrix) {
    for (int element = 0; element < held(fields, matrix); ++element) {
      const Place at = place_of(fields, matrix, element, types[matrix]->bytes, is_wmma);
      matrices[matrix][at.row][at.column] = load(*types[matrix], operands[matrix + 1], element);
    }
  }
  converge(mnemonic);
  for (int element = 0; element < held(fields, 2); ++element) {
    const Place at = place_of(fields, 2, element, 0, is_wmma);
    double total = matrices[2][at.row][at.column];
    for (int k = 0; k < fields.k; ++k) total += matrices[0][at.row][k] * matrices[1][k][at.column];
    store(*named[0], operands[0], element, total, strstr(mnemonic, ".satfinite"));
  }
}

void move_fragment(const char* mnemonic, const uintptr_t* operands) {
  const Fields fields(mnemonic);
  const bool is_store = mnemonic[5] == 's', is_by_rows = strstr(mnemonic, ".row");
  const int matrix = is_store ? 2 : mnemonic[10] - 'a', bytes = fields.types[0]->bytes;
  const uintptr_t fragment = operands[is_store], memory = operands[!is_store], stride = operands[2];
  converge(mnemonic);
  require_aligned(stride * bytes, 16);
  require_aligned(memory, bytes == 1 ? 8 : 16);
  for (int element = 0; element < held(fields, matrix); ++element) {
    const Place at = place_of(fields, matrix, element, bytes, true);
    char* const own = (char*)fragment + element * bytes;
    char* const there = (char*)memory + (is_by_rows ? at.row * stride + at.column : at.column * stride + at.row) * bytes;
    memcpy(is_store ? there : own, is_store ? own : there, bytes);
  }
}

void load_matrices(const char* mnemonic, const uintptr_t* operands) {
  static uint16_t gathered[MAX_THREADS / WARP][WARP][8];
  auto& rows = gathered[current / WARP];
  const int count = strstr(mnemonic, ".x")[2] - '0', group = lane() / 4, pair = lane() % 4 * 2;
  converge(mnemonic);
  if (lane() < 8 * count) {
    require_aligned(operands[1], 16);
    memcpy(rows[lane()], (const void*)operands[1], 16);
  }
  converge(mnemonic);
  for (int at = 0; at < 2 * count; ++at) {
    const int first = at / 2 * 8, other = pair + at % 2;
    const uint16_t element = strstr(mnemonic, ".trans") ? rows[first + other][group] : rows[first + group][other];
    memcpy((char*)operands[0] + 2 * at, &element, 2);
  }
}

// Asynchronous copies

struct Copy {
  void* to;
  const void* from;
  size_t bytes, read;
  int group;
};

struct Queue {
  Copy* copies;
  int size, room, commits;
} queues[MAX_THREADS];

void start_copy(const uintptr_t* operands, int count) {
  Queue& queue = queues[current];
  const size_t bytes = operands[2], read = count > 3 ? operands[3] : bytes;
  require_aligned(operands[0] | (read ? operands[1] : 0), bytes);
  if (queue.size == queue.room) queue.copies = (Copy*)realloc(queue.copies, (queue.room += 64) * sizeof(Copy));
  queue.copies[queue.size++] = {(void*)operands[0], (const void*)operands[1], bytes, read, queue.commits};
  memset((void*)operands[0], irtool_poison, bytes);
}

void drop_copies() { queues[current].size = 0; }

}  // namespace

void commit_copies() { ++queues[current].commits; }

void wait_for_copies(int pending) {
  Queue& queue = queues[current];
  int kept = 0;
  for (int at = 0; at < queue.size; ++at) {
    const Copy copy = queue.copies[at];
    if (copy.group >= queue.commits - (pending > 0 ? pending : 0)) {
      queue.copies[kept++] = copy;
      continue;
    }
    memset(copy.to, 0, copy.bytes);
    if (copy.read) memcpy(copy.to, copy.from, copy.read);
  }
  queue.size = kept;
}

void run_instruction(const char* mnemonic, const uintptr_t* operands, int count) {
  const auto is = [mnemonic](const char* start) { return !strncmp(mnemonic, start, strlen(start)); };
  if (is("cp.async.")) start_copy(operands, count);
  else if (is("ldmatrix.")) load_matrices(mnemonic, operands);
  else if (is("mma.") || is("wmma.mma.")) multiply(mnemonic, operands, is("wmma."));
  else move_fragment(mnemonic, operands);
}

}  // namespace __emulator
