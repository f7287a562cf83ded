// Copies or fills a run of 16-bit halves, with a thread for each word that it touches.
struct Move { source: u32, destination: u32, count: u32, fill: u32 }

// Both are writable, since they may be one buffer.
@group(0) @binding(0) var<storage, read_write> source: array<u32>;
@group(0) @binding(1) var<storage, read_write> destination: array<u32>;
@group(0) @binding(2) var<uniform> run: Move;

fn fetch(position: u32) -> u32 {
    if run.fill <= 0xffff {
        return run.fill;
    }
    let half = run.source + position;
    return extractBits(source[half / 2], 16 * (half % 2), 16);
}

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let word = run.destination / 2 + id.x;
    // `low` wraps around where the run starts in the middle of the word.
    let low = 2 * word - run.destination;
    let high = low + 1;
    if low < run.count && high < run.count {
        destination[word] = fetch(low) | (fetch(high) << 16);
    } else if low < run.count {
        destination[word] = (destination[word] & 0xffff0000) | fetch(low);
    } else if high < run.count {
        destination[word] = (destination[word] & 0xffff) | (fetch(high) << 16);
    }
}
