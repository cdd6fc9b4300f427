# shellcheck shell=bash
# Builds the Dockerfile with no container engine and no image registry. container/check sources this.

store=${XDG_CACHE_HOME:-$HOME/.cache}/feedmill/container

# These settings need no daemon, no overlay file system and no OCI runtime.
buildah() {
    BUILDAH_ISOLATION=chroot BUILDAH_FORMAT=docker \
        command buildah --storage-driver vfs --root "$store/images" --runroot "$store/run" "$@"
}

have_image() {
    buildah inspect --type image "$1" >/dev/null 2>&1
}

# Stands in for Debian's slim image: this machine's release, from this machine's mirror.
make_runtime_base() {
    local release mirror proxy container root
    release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    # shellcheck disable=SC2016 # apt expands this.
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' "Codename: $release" | sed -n 1p)
    [[ -n $mirror ]] || die "apt knows no mirror of Debian $release; run apt-get update"
    proxy=$(apt-config dump --format '%v' Acquire::http::Proxy)
    [[ -z $proxy ]] || export http_proxy=$proxy

    container=$(buildah from scratch)
    root=$(buildah mount "$container")
    nice debootstrap --variant=minbase "$release" "$root" "$mirror" >"$store/debootstrap.log" ||
        die "debootstrap failed: see $store/debootstrap.log"
    rm -rf "$root"/var/cache/apt/{*.bin,archives/*.deb} "$root"/var/lib/apt/lists/* "$root"/usr/share/{doc,info,locale,man}/*
    buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
    buildah commit --quiet --rm "$container" localhost/runtime-base
}

# Stands in for the Rust image. The toolchain and the crates are mounted into it at each build,
# since vfs copies every file of an image for each layer.
make_builder_base() {
    local container root
    container=$(buildah from --pull-never localhost/runtime-base)
    root=$(buildah mount "$container")
    buildah run --env DEBIAN_FRONTEND=noninteractive "$container" -- nice sh -ec '
        apt-get update -qq
        apt-get install -y -qq --no-install-recommends ca-certificates gcc libc6-dev
        apt-get clean' >/dev/null
    mkdir "$root/.cargo"
    cat >"$root/.cargo/config.toml" <<'TOML'
build.incremental = false
source.crates-io.replace-with = "vendored"
source.vendored.directory = "/opt/crates"
TOML
    ln -s /opt/rust/bin/{cargo,rustc} "$root/usr/local/bin/"
    buildah commit --quiet --rm "$container" localhost/builder-base
}

# Builds localhost/feedmill. The arguments go to `buildah build`.
build_image() {
    mkdir -p "$store"
    have_image localhost/runtime-base || make_runtime_base
    have_image localhost/builder-base || make_builder_base
    cargo vendor --quiet --locked --versioned-dirs --respect-source-config "$store/crates" >/dev/null
    (
        renice -n 10 "$BASHPID" >/dev/null
        buildah build --pull-never --layers --tag localhost/feedmill \
            --volume "$(rustc --print sysroot):/opt/rust:ro" --volume "$store/crates:/opt/crates:ro" \
            --build-arg BUILDER_IMAGE=localhost/builder-base --build-arg RUNTIME_IMAGE=localhost/runtime-base \
            "$@" .
    )
}
