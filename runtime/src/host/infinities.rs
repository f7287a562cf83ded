//! Remembers where the infinities of a checked kernel came from. The compiler's `infinities` calls these.

use super::{Host, Registry, Session, Stop, faults};
use dreamc_cranelift::abi::{Fault, Site};
use std::cell::RefCell;

/// How many of the latest are remembered. An infinity lives no longer than its workgroup.
const MOST: usize = 1 << 20;

/// The site and operands of each. Its origin is its position plus one.
#[derive(Default)]
struct Made {
    events: Vec<(u32, [f64; 3])>,
    count: usize,
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        "trace_infinity",
        |host: &Host, site: u32, result: f64, x: f64, of_x: i32, y: f64, of_y: i32, z: f64, of_z: i32| {
            trace(host, site, result, [(x, of_x), (y, of_y), (z, of_z)])
        },
    );
    registry.add("keep_infinity", |host: &Host, origin: i32, fate: String| -> Result<(), Stop> {
        let (site, operands) = host.state::<RefCell<Made>>().borrow().events[origin as usize - 1];
        let Site { span, fault } = site_at(site);
        let stop = faults::not_finite(&fault, operands.map(f64::to_bits), "infinite");
        Err(stop.note(format!("that infinity {fate}")).placed_at(span))
    });
}

fn site_at(number: u32) -> Site {
    Session::with_running(|session| session.site_at(number)).expect("compiled code is running")
}

fn trace(host: &Host, site: u32, result: f64, operands: [(f64, i32); 3]) -> i32 {
    let picks = matches!(site_at(site).fault, Fault::NotFinite { operation: "min" | "max", .. });
    let causes =
        operands.iter().filter(|(operand, _)| if picks { *operand == result } else { operand.is_infinite() });
    // If one cause is meant, so is the result.
    causes.map(|&(_, origin)| origin).min().unwrap_or_else(|| {
        let made = host.state::<RefCell<Made>>();
        let Made { events, count } = &mut *made.borrow_mut();
        let (position, event) = (*count % MOST, (site, operands.map(|(operand, _)| operand)));
        events.resize(events.len().max(position + 1), event);
        events[position] = event;
        *count += 1;
        position as i32 + 1
    })
}
