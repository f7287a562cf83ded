//! Which device opens, what is said about it, and `--profile`.

use crate::support::{Output, Scratch, assert_prints_with, devices, gpu_devices, run};

fn program(targets: &str, backend: &str) -> String {
    format!(
        "import system; import system.gpu;
        {targets} @compute(1) fun touch(out: GpuBuffer<int>): void {{ out[0] += 1; }}
        async fun main(): Result<Unit, GpuError> {{
            for (let attempt in 0..2) {{
                let device = GpuDevice.create(GpuBackend.{backend}).await?;
                GpuShaders.touch.dispatch(device, GpuDispatch.threads_1d(1), device.buffer_alloc<int>(1)?).await?;
                System.println(\"\" + device.backend);
            }}
            return Result.Ok(Unit());
        }}"
    )
}

/// Runs with a Vulkan loader that finds no driver, and no GPU for CUDA.
#[cfg(target_os = "linux")]
fn without_drivers(source: &str, options: &[&str]) -> Output {
    let scratch = Scratch::with_main(source);
    let none = scratch.path("none.json");
    Output::of(
        scratch
            .command()
            .env("VK_DRIVER_FILES", &none)
            .env("VK_ICD_FILENAMES", &none)
            .env("CUDA_VISIBLE_DEVICES", "")
            .args(["run", "main.dream"])
            .args(options),
    )
}

#[test]
#[cfg(target_os = "linux")]
fn with_no_gpu_auto_says_so_once_and_a_named_back_end_fails() {
    let fallback = without_drivers(&program("", "Auto"), &[]);
    assert_eq!(fallback.stderr, "warning: no GPU was found, so shaders run on the CPU\n");
    assert_eq!(fallback.success(), "Cpu\nCpu\n");
    for (backend, options, sentence) in [
        ("Auto", &["--require-gpu"][..], "no GPU was found, and `--require-gpu` rules out the CPU"),
        ("Auto", &["--device", "vulkan"], "no Vulkan device was found"),
        ("Auto", &["--device", "discrete"], "no device matches `discrete`"),
        ("WebGpu", &["--device", "cpu"], "no WebGpu device was found"),
    ] {
        let stderr = without_drivers(&program("", backend), options).failure();
        assert!(stderr.contains(sentence), "{stderr}");
    }
}

#[test]
fn a_software_driver_is_taken_only_by_name() {
    let listing = Scratch::empty().dreamc(&["devices"]).success();
    assert!(listing.contains("cpu: "), "{listing}");
    let Some(software) =
        listing.lines().find(|line| line.starts_with("vulkan: ") && line.ends_with("(software driver)"))
    else {
        return;
    };
    let source = program("", "Auto");
    let name = software.split_whitespace().nth(1).unwrap().to_uppercase();
    assert_eq!(run(&source, &["--device", &name]).success(), "Vulkan\nVulkan\n");
    assert!(run(&source, &["--device", &name, "--require-gpu"]).failure().contains("is a software driver"));
    if !listing.contains("GPU)") {
        assert_eq!(run(&source, &[]).success(), "Cpu\nCpu\n");
    }
}

/// With narrow vectors, lavapipe lists the extension for cooperative matrices and has its feature bit off.
#[test]
fn a_listed_extension_whose_feature_is_off_goes_unused() {
    let source = "import system.gpu;
        @compute(32)
        fun square(@readonly rows: GpuBuffer<float16>, products: GpuBuffer<float>): void {
            let tile = GpuCoopMat.load(rows, 0, 8, 8, 8);
            GpuCoopMat.multiply_add(tile, tile, GpuCoopMat<float>.zeros(8, 8)).store(products, 0, 8);
        }
        async fun main(): Result<Unit, GpuError> {
            let device = GpuDevice.create(GpuBackend.Auto).await?;
            let (rows, products) = (device.buffer_from([0.5h; 64])?, device.buffer_alloc<float>(64)?);
            GpuShaders.square.dispatch(device, GpuDispatch.groups(1, 1, 1), rows, products).await?;
            System.println(products.read().await?[63]);
        }
        // prints: 2";
    for device in gpu_devices() {
        assert_prints_with(source, device, &[("LP_NATIVE_VECTOR_WIDTH", "128")]);
    }
}

#[test]
fn targets_bind_every_device_but_the_cpu() {
    let source = program("@gpu_targets(GpuTarget.Metal)", "Auto");
    assert_eq!(run(&source, &["--device", "cpu"]).success(), "Cpu\nCpu\n");
    assert!(run(&source, &["--device", "vulkan"]).failure().contains("not compiled for Vulkan"));
    for device in gpu_devices() {
        let other = format!("{source}\n@compute(1) fun anywhere(): void {{}}");
        assert!(run(&other, &["--device", device]).failure().contains("not compiled for"));
    }
    let listing = "import system; import system.gpu;
        @gpu_targets(GpuTarget.WebGpu) @compute(1) fun a(): void {}
        @gpu_targets(GpuTarget.Vulkan, GpuTarget.WebGpu) @compute(1) fun b(): void {}
        fun main(): void { for (let backend in GpuShaders.backends()) { System.println(\"\" + backend); } }";
    assert_eq!(run(listing, &[]).success(), "Vulkan\nWebGpu\n");
}

#[test]
fn a_profile_without_a_file_is_a_table_and_spares_the_program() {
    let source = program("", "Auto");
    let scratch = Scratch::with_main(&source);
    let run = |words: &str| {
        scratch.dreamc(&Vec::from_iter(["run", "--device=cpu"].into_iter().chain(words.split(' '))))
    };
    for words in ["--profile main.dream", "main.dream --profile", "--profile main.dream -- 1"] {
        let output = run(words);
        let row = output.stderr.lines().find(|line| line.starts_with("touch ")).expect(&output.stderr);
        let cells = Vec::from_iter(row.split_whitespace());
        assert_eq!((output.status, cells[1], cells[3]), (0, "2", "100.0%"), "{row}");
        assert!(cells[5].parse::<f64>().unwrap() > 0.0, "{row}");
    }
    for words in ["--profile", "--profile main.dream 1000", "main.dream --profile ./main.dream"] {
        assert_eq!(run(words).status, 2, "{words}");
    }
    assert_eq!(run("--profile times.json main.dream").status, 0);
    assert!(std::fs::read_to_string(scratch.path("times.json")).unwrap().contains("compile_ms"));
    assert_eq!(std::fs::read_to_string(scratch.path("main.dream")).unwrap(), source);
}

#[test]
fn a_profile_counts_and_times_each_shader() {
    let scratch = Scratch::with_main(program("", "Auto"));
    for device in devices() {
        scratch.dreamc(&["run", "main.dream", "--device", device, "--profile", "times.json"]).success();
        let profile: serde_json::Value =
            serde_json::from_slice(&std::fs::read(scratch.path("times.json")).unwrap()).unwrap();
        assert!(profile["device"].as_str().is_some_and(|name| !name.is_empty()), "{profile}");
        assert_eq!(profile["shaders"]["touch"]["dispatches"], 2, "{profile}");
        assert!(
            profile["shaders"]["touch"]["median_ms"].as_f64().is_some_and(|time| time > 0.0),
            "{profile}"
        );
    }
}
