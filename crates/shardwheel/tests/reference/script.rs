//! What a script can say, and how scripts are drawn.
//!
//! The strategies are boxed, since their nested value trees would otherwise overflow the stack.

use std::time::Duration;

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use shardwheel::MissedTickBehavior::{self, Burst, Delay, Skip};

#[derive(Clone, Copy, Debug)]
pub enum Span {
    Nanos(u32),
    /// Whole ticks, and a nanosecond more or less.
    Ticks(u64, i8),
    Years(u8),
    ToHorizon(i8),
    Max,
}

#[derive(Clone, Copy, Debug)]
pub enum When {
    After(Span),
    /// An instant, counted from the start of the current tick.
    Ahead(Span),
    Ago(Span),
}

/// Names an earlier timer, counting back from the latest.
#[derive(Clone, Copy, Debug)]
pub struct Pick(usize);

impl Pick {
    pub fn among(self, len: usize) -> Option<usize> {
        Some(len.checked_sub(1)? - self.0 % len)
    }
}

/// What a task does each time it runs.
#[derive(Clone, Debug)]
pub struct Body {
    pub ops: Vec<Op>,
    /// Done last, to its own timer.
    pub to_itself: Option<Control>,
    pub panics: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub period: Span,
    pub first: Option<Span>,
    /// `None` for a fixed delay.
    pub rate: Option<MissedTickBehavior>,
    pub jitter: Option<Span>,
    pub times: Option<u64>,
    /// The run that returns `Break`, so that a jump of years ends.
    pub breaks: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum Control {
    Cancel,
    Reset(When),
    TakeId,
    CancelById,
    /// Turns a handle into a guard, or back.
    Convert,
    Drop,
}

#[derive(Clone, Copy, Debug)]
pub enum SleepOp {
    Sleep(When),
    Timeout(When),
    Interval(When, Span, MissedTickBehavior),
    /// With one of two wakers.
    Poll(Pick, usize),
    Reset(Pick, When),
    Drop(Pick),
}

#[derive(Clone, Copy, Debug)]
pub enum QueueOp {
    Insert(When),
    Remove(Pick),
    Reset(Pick, When),
    Poll { entry: bool },
    Clear,
    ShrinkToFit,
    Replace,
}

#[derive(Clone, Copy, Debug)]
pub enum IdleOp {
    New(Span),
    Touch(Pick),
    SetLimit(Pick, Span),
    /// With one of two wakers.
    Poll(Pick, usize),
    Drop(Pick),
}

#[derive(Clone, Debug)]
pub enum Op {
    Schedule(When, Body),
    Repeat(Plan, Body),
    Control(Pick, Control),
    Sleep(SleepOp),
    Idle(IdleOp),
    Queue(QueueOp),
}

#[derive(Clone, Debug)]
pub enum Step {
    Do(Op),
    Advance(Span),
    AdvanceToNext,
    /// Takes every free entry, so that those of ended timers are reused.
    Crowd,
    /// Chooses the timer for new tasks and sleeps: the port's, or the engine's own.
    UsePort(bool),
    NextDue,
    RunDue(usize),
    /// Drops the port and makes another. The timer in use stays as it is.
    ReplacePort,
}

#[derive(Clone, Debug)]
pub struct Script {
    pub tick: Duration,
    pub wheel_size: usize,
    pub max_pending: Option<usize>,
    pub steps: Vec<Step>,
    pub after_shutdown: Vec<Op>,
}

fn span() -> BoxedStrategy<Span> {
    let near_a_level = |(bits, ticks): (u32, u64)| Span::Ticks((1 << bits) - 1 + ticks, 0);
    prop_oneof![
        20 => Just(Span::Nanos(0)),
        20 => (0..20_000_000_u32).prop_map(Span::Nanos),
        90 => (0..6_u64, -1..=1_i8).prop_map(|(ticks, nudge)| Span::Ticks(ticks, nudge)),
        30 => (0..600_u64).prop_map(|ticks| Span::Ticks(ticks, 0)),
        15 => (0..19_u32, 0..3_u64).prop_map(near_a_level),
        3 => (19..52_u32, 0..3_u64).prop_map(near_a_level),
        6 => (1..20_u8).prop_map(Span::Years),
        1 => (-1..=1_i8).prop_map(Span::ToHorizon),
        1 => Just(Span::Max),
    ]
    .boxed()
}

fn when() -> BoxedStrategy<When> {
    prop_oneof![
        4 => span().prop_map(When::After),
        3 => span().prop_map(When::Ahead),
        1 => span().prop_map(When::Ago),
    ]
    .boxed()
}

fn pick() -> impl Strategy<Value = Pick> {
    prop_oneof![3 => 0..4_usize, 1 => 0..100_usize].prop_map(Pick)
}

fn missed() -> impl Strategy<Value = MissedTickBehavior> {
    select(&[Burst, Delay, Skip][..])
}

fn control() -> BoxedStrategy<Control> {
    use Control::{Cancel, CancelById, Convert, Drop, Reset, TakeId};
    prop_oneof![
        1 => when().prop_map(Reset),
        2 => select(&[Cancel, TakeId, CancelById, Convert, Drop, Drop][..]),
    ]
    .boxed()
}

fn plan() -> BoxedStrategy<Plan> {
    let times = option::of(0..5_u64);
    (
        span(),
        option::of(span()),
        option::of(missed()),
        option::weighted(0.3, span()),
        times,
        1..8_u64,
    )
        .prop_map(|(period, first, rate, jitter, times, breaks)| Plan {
            period,
            first,
            rate,
            jitter,
            times,
            breaks,
        })
        .boxed()
}

/// An operation that starts no task.
pub fn op() -> BoxedStrategy<Op> {
    prop_oneof![3 => control_op(), 1 => sleep_op()].boxed()
}

fn control_op() -> BoxedStrategy<Op> {
    (pick(), control())
        .prop_map(|(pick, control)| Op::Control(pick, control))
        .boxed()
}

/// An operation on tasks, whose own operations come from `inner`.
pub fn task_op(inner: BoxedStrategy<Op>) -> BoxedStrategy<Op> {
    let (to_itself, panics) = (option::weighted(0.3, control()), prop::bool::weighted(0.08));
    let body = (vec(inner, 0..3), to_itself, panics).prop_map(|(ops, to_itself, panics)| Body {
        ops,
        to_itself,
        panics,
    });
    let body = body.boxed();
    prop_oneof![
        3 => (when(), body.clone()).prop_map(|(when, body)| Op::Schedule(when, body)),
        1 => (plan(), body).prop_map(|(plan, body)| Op::Repeat(plan, body)),
        5 => control_op(),
    ]
    .boxed()
}

fn waker() -> impl Strategy<Value = usize> {
    prop::bool::weighted(0.2).prop_map(usize::from)
}

pub fn sleep_op() -> BoxedStrategy<Op> {
    prop_oneof![
        2 => when().prop_map(SleepOp::Sleep),
        1 => when().prop_map(SleepOp::Timeout),
        1 => (when(), span(), missed()).prop_map(|(a, b, c)| SleepOp::Interval(a, b, c)),
        10 => (pick(), waker()).prop_map(|(pick, waker)| SleepOp::Poll(pick, waker)),
        4 => (pick(), when()).prop_map(|(pick, when)| SleepOp::Reset(pick, when)),
        2 => pick().prop_map(SleepOp::Drop),
    ]
    .prop_map(Op::Sleep)
    .boxed()
}

pub fn idle_op() -> BoxedStrategy<Op> {
    prop_oneof![
        2 => span().prop_map(IdleOp::New),
        5 => pick().prop_map(IdleOp::Touch),
        3 => (pick(), span()).prop_map(|(pick, limit)| IdleOp::SetLimit(pick, limit)),
        10 => (pick(), waker()).prop_map(|(pick, waker)| IdleOp::Poll(pick, waker)),
        1 => pick().prop_map(IdleOp::Drop),
    ]
    .prop_map(Op::Idle)
    .boxed()
}

pub fn queue_op() -> BoxedStrategy<Op> {
    prop_oneof![
        10 => when().prop_map(QueueOp::Insert),
        4 => pick().prop_map(QueueOp::Remove),
        6 => (pick(), when()).prop_map(|(pick, when)| QueueOp::Reset(pick, when)),
        14 => any::<bool>().prop_map(|entry| QueueOp::Poll { entry }),
        1 => select(&[QueueOp::Clear, QueueOp::ShrinkToFit, QueueOp::ShrinkToFit][..]),
        1 => Just(QueueOp::Replace),
    ]
    .prop_map(Op::Queue)
    .boxed()
}

fn port_step() -> BoxedStrategy<Step> {
    prop_oneof![
        6 => prop::bool::weighted(0.8).prop_map(Step::UsePort),
        8 => Just(Step::NextDue),
        6 => (0..3_usize).prop_map(Step::RunDue),
        10 => Just(Step::RunDue(usize::MAX)),
        1 => Just(Step::ReplacePort),
    ]
    .boxed()
}

pub fn script(
    ops: impl Strategy<Value = Op> + 'static,
    has_port: bool,
) -> impl Strategy<Value = Script> {
    let ops = ops.boxed();
    let tick = prop_oneof![
        select(&[1_000, 1_001, 1_000_000, 7_000_003, 3_600_000_000_000][..]),
        1_000..50_000_000_u64,
    ];
    let wheel_size = prop_oneof![20 => 2..10_usize, 8 => 10..300_usize, 1 => Just(65_536)];
    let step = prop_oneof![
        80 => ops.clone().prop_map(Step::Do),
        20 => span().prop_map(Step::Advance),
        10 => Just(Step::AdvanceToNext),
        1 => Just(Step::Crowd),
    ];
    let step = match has_port {
        true => prop_oneof![3 => step, 1 => port_step()].boxed(),
        false => step.boxed(),
    };
    let settings = (tick, wheel_size, option::weighted(0.3, 0..8_usize));
    (settings, vec(step, 0..200), vec(ops, 0..12)).prop_map(
        |((tick, wheel_size, max_pending), steps, after_shutdown)| Script {
            tick: Duration::from_nanos(tick),
            wheel_size,
            max_pending,
            steps,
            after_shutdown,
        },
    )
}
