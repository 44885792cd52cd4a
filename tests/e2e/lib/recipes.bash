# Runs the commands of doc/recipes.md as they stand there.

# recipe_commands HEADING: prints the sh blocks of that section.
recipe_commands() {
    awk -v heading="## $1" '
        /^```/ { in_block = !in_block; is_command = $0 == "```sh"; next }
        !in_block && /^## / { in_section = $0 == heading }
        in_section && in_block && is_command' "$OP_SOURCE/doc/recipes.md"
}

# run_recipe HEADING: runs them in the current folder, and fails if one does. What they printed is
# left in $output and $stderr.
run_recipe() {
    local commands
    commands=$(recipe_commands "$1")
    [ -n "$commands" ] || fail "doc/recipes.md has no commands under \"$1\"" || return
    run -0 --separate-stderr bash -e -o pipefail -c "$commands" 3>&-
}
