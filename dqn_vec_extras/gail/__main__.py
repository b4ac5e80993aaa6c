from dqn_vec_extras.gail import main

if __name__ == "__main__":
    main()
