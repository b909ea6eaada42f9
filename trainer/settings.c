#include "settings.h"

#include "job.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_EXACT 9007199254740991.0 /* every integer up to here is also a double */
#define BELOW_ONE 0.999999           /* still below one in FP32 */
#define NAME_BYTES 64

typedef enum kind { TEXT, FLAG, INTEGER, REAL } kind;
typedef enum scope { RUN, MODEL, RECIPE } scope;

typedef struct option {
    const char *name, *argument;
    scope scope;
    kind kind;
    size_t offset;
    double initial, least, most; /* an initial value below `least` stands for "not set" */
    const char *help;
} option;

#define AT(field) offsetof(settings, field)

// clang-format off
static const option options[] = {
    {"store", "STORE", RUN, TEXT, AT(store), 0, 0, 0, "where checkpoints go; training resumes from it"},
    {"data", "FILE", RUN, TEXT, AT(data), 0, 0, 0, "the text to learn"},
    {"steps", "N", RUN, INTEGER, AT(steps), -1, 0, MAX_EXACT, "train up to step N, and save there"},
    {"save-every", "K", RUN, INTEGER, AT(save_every), 100, 0, MAX_EXACT, "save at each multiple of K; 0 only at the end"},
    {"save-first", "", RUN, FLAG, AT(save_first), 0, 0, 0, "also save before the first step, in this layout"},
    {"log", "FILE", RUN, TEXT, AT(log), 0, 0, 0, "append a line of JSON for each step"},
    {"init", "STORE", RUN, TEXT, AT(init), 0, 0, 0, "start a new run from these GPT-2 weights"},
    {"new-data", "", RUN, FLAG, AT(new_data), 0, 0, 0, "resume although the data has changed"},
    {"dp", "N", RUN, INTEGER, AT(dp), 0, 1, SV_MAX_RANKS, "data-parallel ranks (all that tp and pp leave)"},
    {"tp", "N", RUN, INTEGER, AT(tp), 1, 1, SV_MAX_RANKS, "tensor-parallel ranks"},
    {"pp", "N", RUN, INTEGER, AT(pp), 1, 1, SV_MAX_RANKS, "pipeline stages"},
    {"zero", "0|1|3", RUN, INTEGER, AT(zero), 1, 0, 3, "1 cuts optimizer state over dp, 3 weights too"},
    {"micro-batch", "N", RUN, INTEGER, AT(micro_batch), 6, 1, 1 << 20, "most samples in one forward pass"},
    {"threads", "N", RUN, INTEGER, AT(threads), 0, 1, 1024, "BLAS threads a rank (its share of the cores)"},
    {"timeout", "SECONDS", RUN, INTEGER, AT(timeout_s), 600, 1, 4000000, "give up on a silent rank"},
    {"unguarded", "", RUN, FLAG, AT(unguarded), 0, 0, 0, "no detector: apply every finite update"},
    {"poison-at", "N", RUN, INTEGER, AT(poison_at), 0, 1, MAX_EXACT, "a drill: random targets from batch N on"},
    {"poison-count", "N", RUN, INTEGER, AT(poison_count), 100, 1, MAX_EXACT, "for this many batches"},
    {"corrupt-at", "N", RUN, INTEGER, AT(corrupt_at), 0, 1, MAX_EXACT, "a drill: corrupt the first moments after batch N"},

    {"layers", "N", MODEL, INTEGER, AT(layers), 4, 1, 4096, "transformer layers"},
    {"width", "N", MODEL, INTEGER, AT(width), 64, 1, 1 << 16, "size of an embedding"},
    {"heads", "N", MODEL, INTEGER, AT(heads), 4, 1, 1 << 16, "attention heads"},
    {"vocab", "N", MODEL, INTEGER, AT(vocab), 256, 1, 1 << 20, "tokens in the vocabulary"},
    {"context", "N", MODEL, INTEGER, AT(context), 32, 1, 1 << 16, "tokens in a sample"},
    {"positions", "N", MODEL, INTEGER, AT(positions), 0, 1, 1 << 16, "position embeddings (the context)"},
    {"token-bytes", "1|2", MODEL, INTEGER, AT(token_bytes), 1, 1, 2, "2 reads the data as little-endian token ids"},

    {"seed", "S", RECIPE, INTEGER, AT(seed), 1, 0, MAX_EXACT, "of the first weights and the sample order"},
    {"batch", "N", RECIPE, INTEGER, AT(batch), 24, 1, 1 << 20, "samples in a step, over all ranks"},
    {"lr", "X", RECIPE, REAL, AT(lr), 2e-3, 0, 1e6, "peak learning rate"},
    {"warmup", "N", RECIPE, INTEGER, AT(warmup), 20, 0, MAX_EXACT, "steps of linear rise to the peak"},
    {"decay-steps", "N", RECIPE, INTEGER, AT(decay_steps), 2000, 0, MAX_EXACT, "steps of cosine decay after that; 0 for none"},
    {"min-lr-ratio", "X", RECIPE, REAL, AT(min_lr_ratio), 0.1, 0, 1, "part of the peak at which the decay ends"},
    {"beta1", "X", RECIPE, REAL, AT(beta1), 0.9, 0, BELOW_ONE, "AdamW's decay of the first moment"},
    {"beta2", "X", RECIPE, REAL, AT(beta2), 0.95, 0, BELOW_ONE, "and of the second"},
    {"epsilon", "X", RECIPE, REAL, AT(epsilon), 1e-8, 1e-30, 1, "added to AdamW's denominator"},
    {"weight-decay", "X", RECIPE, REAL, AT(weight_decay), 0.1, 0, 1e3, "of matrices and embeddings"},
    {"clip", "X", RECIPE, REAL, AT(clip), 1, 0, 1e30, "largest gradient norm; 0 for no clipping"},
};
// clang-format on

#define OPTION_COUNT (sizeof options / sizeof options[0])
_Static_assert(OPTION_COUNT <= MAX_SETTINGS, "raise MAX_SETTINGS");

static bool is_number(const option *entry) {
    return entry->kind == INTEGER || entry->kind == REAL;
}

static double get_number(const settings *self, const option *entry) {
    const void *field = (const char *)self + entry->offset;
    return entry->kind == INTEGER ? (double)*(const int64_t *)field : *(const double *)field;
}

static void set_number(settings *self, const option *entry, double value) {
    void *field = (char *)self + entry->offset;
    if (entry->kind == INTEGER)
        *(int64_t *)field = (int64_t)value;
    else
        *(double *)field = value;
}

static void check_range(const option *entry, double value, const char *origin) {
    bool whole = entry->kind != INTEGER || value == floor(value);
    if (!whole || !(value >= entry->least && value <= entry->most))
        fail(EXIT_USAGE, "--%s must be a%s number from %.16g to %.16g, but %s has %.16g",
             entry->name, entry->kind == INTEGER ? " whole" : "", entry->least, entry->most, origin,
             value);
}

static const option *find_option(const char *name, size_t length) {
    for (const option *entry = options; entry < options + OPTION_COUNT; entry++)
        if (strlen(entry->name) == length && memcmp(entry->name, name, length) == 0)
            return entry;
    fail(EXIT_USAGE, "unknown option --%.*s. Try: stepvault-train --help", (int)length, name);
}

static void print_help(void) {
    const char *titles[] = {"This run", "The model, which a resumed run takes from its checkpoint",
                            "The recipe, which a resumed run keeps unless it is given again"};
    say("Usage: [mpirun -n N] stepvault-train --store STORE --data FILE --steps N [OPTION...]\n"
        "Trains a GPT-2 on the bytes of a file, and resumes by itself in any layout.");
    for (const option *entry = options; entry < options + OPTION_COUNT; entry++) {
        int padding = 19 - (int)strlen(entry->name);
        if (entry == options || entry->scope != entry[-1].scope)
            say("\n%s:", titles[entry->scope]);
        if (is_number(entry) && entry->initial >= entry->least)
            say("  --%s %-*s %s (%g)", entry->name, padding, entry->argument, entry->help,
                entry->initial);
        else
            say("  --%s %-*s %s", entry->name, padding, entry->argument, entry->help);
    }
    say("\nExample:\n  mpirun -n 4 stepvault-train --store runs/gpt --data book.txt --steps 200 "
        "--tp 2");
}

static void set_from_text(settings *self, const option *entry, const char *text) {
    if (!text || !*text || strncmp(text, "--", 2) == 0)
        fail(EXIT_USAGE, "--%s needs a value: --%s %s", entry->name, entry->name, entry->argument);
    if (entry->kind == TEXT) {
        *(const char **)((char *)self + entry->offset) = text;
        return;
    }
    char *end;
    double value = strtod(text, &end);
    if (*end)
        fail(EXIT_USAGE, "--%s needs a number, not \"%s\"", entry->name, text);
    check_range(entry, value, "the command line");
    set_number(self, entry, value);
}

static void check_run(settings *self) {
    const char *missing = !self->store      ? "--store STORE"
                          : !self->data     ? "--data FILE"
                          : self->steps < 0 ? "--steps N"
                                            : NULL;
    if (missing)
        fail(EXIT_USAGE, "%s is missing. Try: stepvault-train --help", missing);
    if (self->zero == 2)
        fail(EXIT_USAGE, "--zero must be 0, 1 or 3");
    int64_t model_ranks = self->tp * self->pp;
    if (!self->dp)
        self->dp = (job_size() + model_ranks - 1) / model_ranks;
    if (self->dp * model_ranks != job_size())
        fail(EXIT_USAGE,
             "dp %" PRId64 " x tp %" PRId64 " x pp %" PRId64 " needs %" PRId64
             " ranks, but the job has %d. Start it with mpirun -n %" PRId64,
             self->dp, self->tp, self->pp, self->dp * model_ranks, job_size(),
             self->dp * model_ranks);
}

bool settings_parse(settings *self, int argc, char **argv) {
    *self = (settings){0};
    for (const option *entry = options; entry < options + OPTION_COUNT; entry++)
        if (is_number(entry))
            set_number(self, entry, entry->initial);
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) {
            print_help();
            return false;
        }
        if (strncmp(argv[i], "--", 2) != 0)
            fail(EXIT_USAGE, "\"%s\" is no option. Try: stepvault-train --help", argv[i]);
        const char *name = argv[i] + 2, *equals = strchrnul(name, '=');
        const option *entry = find_option(name, (size_t)(equals - name));
        self->given[entry - options] = true;
        if (entry->kind != FLAG)
            set_from_text(self, entry, *equals ? equals + 1 : argv[++i]);
        else if (*equals)
            fail(EXIT_USAGE, "--%s takes no value", entry->name);
        else
            *(bool *)((char *)self + entry->offset) = true;
    }
    check_run(self);
    return true;
}

bool settings_given(const settings *self, const char *name) {
    return self->given[find_option(name, strlen(name)) - options];
}

static void adopt(settings *self, const option *entry, double value, const char *origin) {
    double own = get_number(self, entry);
    check_range(entry, value, origin);
    if (!self->given[entry - options])
        set_number(self, entry, value);
    else if (own != value && entry->scope == RECIPE)
        say("--%s: the command line's %.15g wins over the checkpoint's %.15g", entry->name, own,
            value);
    else if (own != value)
        fail(EXIT_USAGE,
             "--%s is %.15g, but %s has %.15g, and that cannot change. Leave the option out, or "
             "start another model in another store",
             entry->name, own, origin, value);
}

void settings_require(settings *self, const char *name, int64_t value, const char *origin) {
    adopt(self, find_option(name, strlen(name)), (double)value, origin);
}

void settings_override(settings *self, const char *name, const char *text) {
    char dashed[NAME_BYTES], *end;
    snprintf(dashed, sizeof dashed, "%s", name);
    for (char *at; (at = strchr(dashed, '_'));)
        *at = '-';
    const option *entry = options;
    while (entry < options + OPTION_COUNT && strcmp(entry->name, dashed) != 0)
        entry++;
    double value = strtod(text, &end);
    if (entry == options + OPTION_COUNT || entry->scope != RECIPE || end == text || *end)
        fail(EXIT_USAGE,
             "the override %s=%s does not set a number of the recipe (see --help). Drop it: "
             "stepvault rewind %s latest --unset %s",
             name, text, self->store, name);
    check_range(entry, value, "an override");
    if (get_number(self, entry) != value)
        say("--%s: the directives' %.15g wins over %.15g", entry->name, value,
            get_number(self, entry));
    set_number(self, entry, value);
}

static sv_value stored_as(const option *entry, char name[NAME_BYTES]) {
    stpcpy(stpcpy(name, "settings."), entry->name);
    return (sv_value){.name = name,
                      .type = entry->kind == INTEGER ? SV_VALUE_INT : SV_VALUE_FLOAT,
                      .role = entry->offset == AT(seed) ? SV_ROLE_RNG : SV_ROLE_OTHER};
}

void settings_resume(settings *self, const sv_checkpoint *checkpoint) {
    for (const option *entry = options; entry < options + OPTION_COUNT; entry++) {
        if (entry->scope == RUN)
            continue;
        char name[NAME_BYTES];
        sv_value wanted = stored_as(entry, name), found;
        if (sv_checkpoint_get(checkpoint, name, &found) != SV_OK || found.type != wanted.type)
            fail(EXIT_USAGE,
                 "%s was not written by stepvault-train: its checkpoint has no number \"%s\". To "
                 "start from its weights, give it as --init, and a new --store",
                 self->store, name);
        adopt(self, entry, found.type == SV_VALUE_INT ? (double)found.integer : found.real,
              "the checkpoint");
    }
}

void settings_save(const settings *self, sv_state *state) {
    for (const option *entry = options; entry < options + OPTION_COUNT; entry++) {
        if (entry->scope == RUN)
            continue;
        char name[NAME_BYTES];
        sv_value value = stored_as(entry, name);
        if (entry->kind == INTEGER)
            value.integer = (int64_t)get_number(self, entry);
        else
            value.real = get_number(self, entry);
        must(sv_state_set(state, &value));
    }
}

static void refuse_if(bool impossible, const char *first, int64_t first_value, const char *relation,
                      const char *second, int64_t second_value, const char *reason) {
    if (impossible)
        fail(EXIT_USAGE, "--%s %" PRId64 " %s --%s %" PRId64 ": %s", first, first_value, relation,
             second, second_value, reason);
}

void settings_finish(settings *self) {
    if (!self->positions)
        self->positions = self->context;
    refuse_if(self->width % self->heads, "heads", self->heads, "does not divide", "width",
              self->width, "all heads have the same size");
    refuse_if(self->context > self->positions, "context", self->context, "is more than",
              "positions", self->positions, "each token needs a position embedding");
    refuse_if(self->heads % self->tp, "tp", self->tp, "does not divide", "heads", self->heads,
              "each tensor-parallel rank holds the same number of whole heads");
    refuse_if(self->pp > self->layers, "pp", self->pp, "is more than", "layers", self->layers,
              "each stage needs a layer");
    refuse_if(self->dp > self->batch, "dp", self->dp, "is more than", "batch", self->batch,
              "each data-parallel rank needs a sample");
}
