# Functions of jq that jaq lacks, or defines in a way that would surprise a user of jq.

def halt_error: error;
def halt_error($code): error;

def IN(values): . as $x | any(values; . == $x);
def IN(source; values): any(source; IN(values));
def INDEX(rows; name): reduce rows as $row ({}; .[$row | name | tostring] = $row);
def INDEX(name): INDEX(.[]; name);
def leaf_paths: paths(scalars);
def delpaths($paths): reduce ($paths | unique | reverse[]) as $path (.;
  if getpath($path[:-1]) != null then getpath($path) |= empty end);
def del(f): delpaths([path(f)]);

def from_entries: reduce .[] as $entry ({};
  .[$entry | .key // .k // .name // .Name // .K // .Key | tostring] =
    ($entry | if has("value") then .value elif has("v") then .v else .Value end));
def with_entries(f): to_entries | map(f) | from_entries;

def join($separator):
  reduce (.[] | if . == null then "" else tostring end) as $part (null;
    if . == null then $part else . + $separator + $part end) // "";

def cells(text): .[] | if isstring then text elif . >= [] then error("a cell must not be an array or an object") end;
def @csv: [cells("\"" + (split("\"") | join("\"\"")) + "\"")] | join(",");
def @tsv: [cells(reduce (["\\", "\\\\"], ["\t", "\\t"], ["\n", "\\n"], ["\r", "\\r"]) as [$plain, $escaped]
  (.; split($plain) | join($escaped)))] | join("\t");
def @base64d: tostring | . + "=" * ((4 - length % 4) % 4) | decode_base64;
