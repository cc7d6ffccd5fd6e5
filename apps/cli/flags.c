// Parses the command line: a subcommand's own flags, and those derived from parameter tables.
#include "apps/cli/command.h"

#include <string.h>

#define MIN_SIMILARITY 0.4

bool saw_has_word(const char *list, const char *word) {
    g_auto(GStrv) words = g_strsplit(list ? list : "", " ", -1);
    return g_strv_contains((const char *const *)words, word);
}

const saw_block *saw_find_block(const saw_job *job, const char *type) {
    for (const saw_block *const *block = job->block_types; *block; block++) {
        if (!strcmp((*block)->type, type)) {
            return *block;
        }
    }
    return NULL;
}

static const char *get_placeholder(const saw_param *param) {
    static const char *const placeholders[] = {
        [SAW_PARAM_INTEGER] = "N",    [SAW_PARAM_NUMBER] = "NUMBER", [SAW_PARAM_TYPE] = "FORMAT",
        [SAW_PARAM_STRING] = "TEXT",  [SAW_PARAM_PATH] = "FILE",     [SAW_PARAM_BOOL] = NULL,
        [SAW_PARAM_SECONDS] = "TIME",
    };
    return param->kind == SAW_PARAM_CHOICE ? param->choices : placeholders[param->kind];
}

saw_flag_entry saw_derive_flag(const saw_flag_group *group, const saw_param *param) {
    saw_flag_entry entry = {.flag = {NULL, get_placeholder(param), param->help}, group, param};
    const bool has_prefix = group->prefix && !saw_has_word(group->unprefixed_params, param->name);
    snprintf(entry.name, sizeof entry.name, "%s%s", has_prefix ? group->prefix : "", param->name);
    g_strdelimit(entry.name, "_", '-');
    return entry;
}

static const saw_flag_entry *find_flag(const GArray *flags, const char *name) {
    for (size_t i = 0; i < flags->len; i++) {
        if (!strcmp(g_array_index(flags, saw_flag_entry, i).name, name)) {
            return &g_array_index(flags, saw_flag_entry, i);
        }
    }
    return NULL;
}

static void add_flag(GArray *flags, saw_flag_entry entry) {
    if (!find_flag(flags, entry.name)) {
        g_array_append_val(flags, entry);
    }
}

static void add_group(GArray *flags, const saw_job *job, const saw_flag_group *group) {
    for (const saw_flag *flag = group->flags; flag && flag->name; flag++) {
        saw_flag_entry entry = {.flag = *flag, .group = group};
        g_strlcpy(entry.name, flag->name, sizeof entry.name);
        add_flag(flags, entry);
    }
    g_auto(GStrv) types = g_strsplit(group->block_types ? group->block_types : "", " ", -1);
    for (char **type = types; *type; type++) {
        const saw_block *block = saw_find_block(job, *type);
        for (const saw_param *param = block ? block->params : NULL; param && param->name; param++) {
            if (!saw_has_word(group->hidden_params, param->name)) {
                add_flag(flags, saw_derive_flag(group, param));
            }
        }
    }
}

GArray *saw_list_flags(const saw_job *job) {
    GArray *flags = g_array_new(false, false, sizeof(saw_flag_entry));
    for (size_t i = 0; i < SAW_MAX_GROUPS && job->command->groups[i]; i++) {
        add_group(flags, job, job->command->groups[i]);
    }
    return flags;
}

// The similarity is twice the number of common bigrams, divided by the sum of the lengths.
void saw_update_best_match(saw_best_match *match, const char *typed, const char *candidate) {
    size_t common_count = 0;
    for (const char *bigram = typed; bigram[0] && bigram[1]; bigram++) {
        common_count += memmem(candidate, strlen(candidate), bigram, 2) != NULL;
    }
    const double similarity =
        2.0 * (double)common_count / (double)(strlen(typed) + strlen(candidate));
    if (similarity >= fmax(match->similarity, MIN_SIMILARITY)) {
        *match = (saw_best_match){candidate, similarity};
    }
}

static saw_status reject_unknown_flag(const saw_job *job, const GArray *flags, const char *word,
                                      const char *name) {
    saw_best_match match = {0};
    for (size_t i = 0; i < flags->len; i++) {
        saw_update_best_match(&match, name, g_array_index(flags, saw_flag_entry, i).name);
    }
    const int length = (int)strcspn(word, "=");
    if (match.word) {
        return saw_report_error("unknown option %.*s; did you mean --%s?", length, word,
                                match.word);
    }
    if (strstr(job->command->usage, "NAME=VALUE") && word[1] == '-') {
        return saw_report_error(
            "unknown option %.*s; set a variable with %.*s=VALUE, or see `bandsaw %s --help`",
            length, word, length - 2, word + 2, job->command->name);
    }
    return saw_report_error("unknown option %.*s; see `bandsaw %s --help`", length, word,
                            job->command->name);
}

// Parses the flag at `*word`, and advances `*word` to its value if that is a separate word.
static saw_status parse_flag(saw_job *job, const GArray *flags, char ***word) {
    const char *typed = strcmp(**word, "-o") ? **word : "--out";
    const char *name = typed + strspn(typed, "-");
    const char *equals = strchr(name, '=');
    saw_argument argument = {.value = equals ? equals + 1 : "true"};
    snprintf(argument.name, sizeof argument.name, "%.*s", (int)strcspn(name, "="), name);
    g_strdelimit(argument.name, "_", '-');

    const saw_flag_entry *entry = name == typed + 2 ? find_flag(flags, argument.name) : NULL;
    if (!entry) {
        return reject_unknown_flag(job, flags, **word, argument.name);
    }
    if (!entry->flag.is_repeatable && saw_get_flag(job, entry->name)) {
        return saw_report_error("--%s is specified twice; %s", entry->name,
                                saw_has_word("select tune", entry->name)
                                    ? "join the lists with a comma"
                                    : "remove one");
    }
    if (equals && !entry->flag.placeholder && !entry->param) {
        return saw_report_error("--%s takes no value", entry->name);
    }
    if (!equals && entry->flag.placeholder) {
        argument.value = *++*word;
        if (!argument.value || g_str_has_prefix(argument.value, "--")) {
            argument.value = "";
        }
    }
    if (!*argument.value) {
        return saw_report_error("--%s needs a value: --%s %s", entry->name, entry->name,
                                entry->flag.placeholder ? entry->flag.placeholder
                                                        : "alone, or =false");
    }
    argument.is_unconsumed = entry->param != NULL;
    job->arguments[job->argument_count++] = argument;
    return SAW_OK;
}

// "-" and negative numbers are operands.
static bool is_flag(const char *word) {
    return word[0] == '-' && word[1] && word[1] != '.' && !g_ascii_isdigit(word[1]);
}

saw_status saw_parse_arguments(saw_job *job, char **words) {
    g_autoptr(GArray) flags = saw_list_flags(job);
    const saw_command *command = job->command;
    bool is_after_flags = false;
    for (; *words; words++) {
        if (is_after_flags || !is_flag(*words)) {
            job->operands[job->operand_count++] = *words;
        } else if (!strcmp(*words, "--")) {
            is_after_flags = true;
        } else if (parse_flag(job, flags, &words) != SAW_OK) {
            return SAW_REFUSED;
        }
    }
    if (job->operand_count < command->min_operand_count) {
        return saw_report_error("an argument is missing: bandsaw %s %s", command->name,
                                command->usage);
    }
    if (job->operand_count > command->max_operand_count) {
        return saw_report_error("unexpected argument '%s': bandsaw %s %s",
                                job->operands[command->max_operand_count], command->name,
                                command->usage);
    }
    return SAW_OK;
}

saw_argument *saw_find_argument(const saw_job *job, const char *name) {
    for (size_t i = 0; i < job->argument_count; i++) {
        if (!strcmp(job->arguments[i].name, name)) {
            return &job->arguments[i];
        }
    }
    return NULL;
}

const char *saw_get_flag(const saw_job *job, const char *name) {
    const saw_argument *argument = saw_find_argument(job, name);
    return argument ? argument->value : NULL;
}
