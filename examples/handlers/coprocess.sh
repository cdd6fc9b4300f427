#!/bin/sh
# A coprocess that archives each batch object as a compressed file in the folder $1.
# A batch that comes again is archived again; the units' ids tell which are the same.

archive() {
    mkdir -p "$1" && file=$(mktemp "$1/batch-XXXXXXXX") || return
    if printf '%s\n' "$line" | gzip >"$file" && sync "$file"; then
        mv "$file" "$file.json.gz"
    else
        rm -f "$file"
        return 1
    fi
}

while IFS= read -r line; do
    # Each line begins with {"batch":N, so the number needs no JSON parser.
    number=${line%%,*}
    number=${number#*:}
    if archive "$1"; then
        printf '{"batch":%s}\n' "$number"
    else
        printf '{"batch":%s,"unavailable":"cannot write the archive"}\n' "$number"
    fi
done
