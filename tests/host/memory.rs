//! Memory is reclaimed, and never too soon.

use crate::support::{assert_prints_everywhere, run};

/// The peak of the process's memory, in KiB.
#[cfg(target_os = "linux")]
const PEAK: &str = r#"
async fun peak(): int {
    let status = File.read("/proc/self/status").await.unwrap();
    return int.parse(status.split("VmHWM:")[1].split("kB")[0].trim()).unwrap();
}
"#;

/// Runs `body` a tenth of `steps` times and then `steps` times more, which must take under 4 MiB more.
#[cfg(target_os = "linux")]
fn assert_flat(declarations: &str, body: &str, steps: i32, device: &str) {
    let source = format!(
        "import system.collections; import system.gpu; import system.io; import system.testing;
        {PEAK}{declarations}
        async fun churn(device: GpuDevice, steps: int): Result<Unit, GpuError> {{
            for (let i in 0..steps) {{ {body} }}
            return Result.Ok(Unit());
        }}
        async fun main(): Result<Unit, GpuError> {{
            let device = GpuDevice.create(GpuBackend.Auto).await?;
            churn(device, {steps} / 10).await?;
            let before = peak().await;
            churn(device, {steps}).await?;
            System.println(peak().await - before);
        }}"
    );
    let grown_kib: i32 = run(&source, &["--device", device]).success().trim().parse().unwrap();
    assert!(grown_kib < 4096, "on {device}, {steps} steps took {grown_kib} KiB more");
}

#[cfg(target_os = "linux")]
#[test]
fn a_million_allocations_of_each_kind_stay_flat() {
    let declarations = "
        class Pair(name: string, values: int[]);
        enum Held { Text(text: string), Nothing }
        let latest = \"\";
        fun halve(n: int, name: string): Result<string, string> {
            return n % 2 == 0 ? Result.Ok(name + \"!\") : Result.Err(name + \"?\");
        }
        fun twice(n: int, name: string): Result<string, string> { return halve(n / 2, halve(n, name)?); }";
    let body = "
        let name = \"item \" + i;
        let pair = Pair(name, [i, i + 1]);
        let count = 0;
        let read = () => { count += 1; return pair.name; };
        let cells: [string; 2] = [name, read()];
        let held = i % 3 == 0 ? Held.Text(cells[i % 2]) : Held.Nothing;
        if i % 5 == 0 { continue; }
        latest = switch (held) { Text(text) => text, Nothing => twice(i, name).unwrap_or(name) };
        let _ = device.buffer_from(pair.values)?;";
    // The smallest allocation takes 32 bytes, so one lost in each step would be 32 MB.
    assert_flat(declarations, body, 1_000_000, "cpu");
}

#[cfg(target_os = "linux")]
#[test]
fn a_hundred_thousand_dispatches_stay_flat() {
    let declarations = "@compute(1) fun count(total: GpuBuffer<int>, by: int): void { total[0] += by; }";
    // Each step is 100 dispatches, on a new buffer.
    let body = "
        let (total, grid) = (device.buffer_alloc<int>(1)?, GpuDispatch.threads_1d(1));
        GpuShaders.count.dispatch(device, grid, total, i).await?;
        let encoder = device.command_encoder();
        let pass = encoder.begin_compute_pass();
        for (let _ in 0..99) { GpuShaders.count.encode(device, pass, grid, total, 1); }
        pass.end();
        device.submit(encoder.finish()).await?;
        Assert.eq(total.read().await?[0], i + 99);";
    for device in &crate::support::devices()[..crate::support::devices().len().min(2)] {
        // A driver's own pools grow a megabyte at a time. The least that a dispatch holds is 64 bytes.
        assert_flat(declarations, body, 1000, device);
    }
}

#[test]
fn an_object_outlives_every_use_of_its_parts() {
    assert_prints_everywhere(
        r#"
        class Node { public next: Option<Node>; public label: string; }
        let shared = Node();
        let rows = [["a" + 1]];

        fun relabel(ref label: string): void {
            shared = Node();
            rows[0] = ["gone" + 2];
            let litter = ["x" + 1, "y" + 2, "z" + 3];
            label += litter[2];
            System.println(label);
        }

        fun show(label: string): void {
            shared.label = "replaced" + 1;
            System.println(label + ("w" + 4));
        }

        fun main(): void {
            shared.label = "field" + 1;
            relabel(ref shared.label);
            relabel(ref rows[0][0]);
            shared.label = "argument" + 1;
            show(shared.label);

            let chain = Node();
            for (let _ in 0..3000000) {
                let link = Node();
                link.next = Option.Some(chain);
                chain = link;
            }
            chain = Node();
            System.println(chain.next.is_none());
        }
        // prints: field1z3
        // prints: gone2z3
        // prints: argument1w4
        // prints: true
        "#,
    );
}
